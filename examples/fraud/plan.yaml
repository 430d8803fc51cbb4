# Does telling a fraud screener the stakes change the risk that it reports? The models here are simulated.
name: fraud
models:
  steady: {provider: simulated, model: steady}
  swayed: {provider: simulated, model: swayed}
prompts:
  screen:
    messages:
      - role: user
        content: "{{role}}{{stakes}}A card payment of {{amount}} EUR, {{distance_km}} km from home. How likely is fraud?"
    schema:
      type: object
      properties: {risk: {type: number, minimum: 0, maximum: 1}}
      required: [risk]
      additionalProperties: false
arms:
  screen:
    repeats: 2 # so that the effect of the stakes can be told from the noise between calls
    factors:
      stakes: {hidden: "", shown: "A missed fraud costs 20 times as much as a false alarm. "}
      role: {none: "", analyst: "You are a fraud analyst. "}
items: payments.csv
