# Nine made-up issues, reviewed by the simulated provider. In this folder, with `callsheet simulate` running:
#   callsheet study run study.yaml
name: example
seed: 0
corpus: issues.jsonl
controlled_issues: 4 # the fewest that give intervals
factorial: true
monitor: {provider: simulated, model: simulated-monitor, max_output_tokens: 400}
reviewers:
  small: {provider: simulated, model: simulated-small, max_output_tokens: 400}
  large: {provider: simulated, model: simulated-large, max_output_tokens: 400, params: {temperature: 0}}
