# The providers of the Docker Compose service; docs/providers.md has the format. Keys go in keys.env, beside
# docker-compose.yml. A well-known vendor needs no entry here, only its key. For a server on the Docker host:
#
# providers:
#   local:
#     protocol: openai-chat
#     base_url: http://host.docker.internal:8081/v1
providers: {}
