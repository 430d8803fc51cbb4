"""Wire protocols, the operator's providers file and the simulator."""
