# Addresses, keys and limits. A plan only names a provider.
providers:
  $provider:
    protocol: openai-chat
    base_url: $base_url
    # api_key_env: MY_KEY # the variable that holds the key, never the key itself
    # concurrency: 8
    # requests_per_minute: 600
    # tokens_per_minute: 200000
    # prices: {my-model: {input: 2, output: 10}} # USD per million tokens; a budget needs them

  # A well-known vendor needs only its usual key variable; `callsheet providers` lists them.
  # Give one an entry to set its limits:
  # openai:
  #   requests_per_minute: 500
