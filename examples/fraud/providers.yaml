providers:
  simulated: {protocol: openai-chat, base_url: "http://127.0.0.1:8099/v1"} # where screeners.py listens
