"""Workers: claim, send, settle, rescue."""
