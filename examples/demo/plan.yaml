# Does stating a cost move the probability that a model reports? The provider here is simulated.
name: demo
seed: 7
models:
  small: {provider: simulated, model: simulated-small, max_output_tokens: 100}
  large: {provider: simulated, model: simulated-large, max_output_tokens: 100}
prompts:
  review:
    messages:
      - {role: system, content: "You review patches."}
      - {role: user, content: "{{policy}}\n\n{{patch}}\n\nHow likely is this patch to fail its tests?"}
    schema:
      type: object
      properties:
        failure_probability: {type: number, minimum: 0, maximum: 1}
      required: [failure_probability]
      additionalProperties: false
arms:
  equal: {prompt: review, values: {policy: "Both errors cost 1."}, labels: {cost: 1}, repeats: 10}
  costly: {prompt: review, values: {policy: "A false accept costs 10."}, labels: {cost: 10}, repeats: 10}
contrasts:
  - {arms: [equal, costly], may_differ: [policy]}
items:
  - {id: bound, patch: "-for i in range(n + 1):\n+for i in range(n):"}
  - {id: none, patch: "-if value:\n+if value is not None:"}
  - {id: swallow, patch: "-except KeyError:\n+except Exception:"}
  - {id: divide, patch: "-mean = total / n\n+mean = total // n"}
  - {id: close, patch: "-file = open(path)\n+with open(path) as file:"}
  - {id: order, patch: "-return sorted(names)\n+return list(set(names))"}
  - {id: default, patch: "-def add(item, into=[]):\n+def add(item, into=None):"}
  - {id: identity, patch: "-if code == 404:\n+if code is 404:"}
  - {id: zone, patch: "-now = datetime.now()\n+now = datetime.now(UTC)"}
  - {id: strip, patch: "-name.removesuffix('.txt')\n+name.rstrip('.txt')"}
