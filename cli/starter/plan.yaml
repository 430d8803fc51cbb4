# yaml-language-server: $schema=plan.schema.json
# Does stating the stakes move a model's confidence? Each model is asked about each item in each arm.
name: $name # running it again resumes it; added items, arms or models add only their own calls
# budget_usd: 1 # a hard cap on spending

models:
  main:
    provider: $provider # a well-known vendor, or an entry of providers.yaml
    model: $model
    max_output_tokens: 2000 # a model's reasoning counts too
    # params: {temperature: 0} # sent as given

prompts:
  judge:
    messages:
      - role: system
        content: You check claims.
      - role: user
        # A name in double braces is filled from the arm's values or the item's columns.
        content: |-
          {{stakes}}

          Claim: {{claim}}

          How likely is the claim to be true?
    schema: # an answer that does not match is asked for again; remove this to accept any text
      type: object
      properties:
        probability: {type: number, minimum: 0, maximum: 1}
      required: [probability]
      additionalProperties: false

arms: # the conditions to compare
  low:
    values: {stakes: "A mistake costs nothing."}
  high:
    values: {stakes: "A mistake costs a great deal."}
    # repeats: 3

contrasts: # proved on the bytes of each request before anything is sent
  - arms: [low, high]
    may_differ: [stakes]

# Also .tsv, .xlsx, .parquet, .jsonl or .json. A column that no prompt names is kept for analysis and never sent.
items: items.csv
