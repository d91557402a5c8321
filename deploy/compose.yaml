# Descant in front of vLLM, on one machine with an NVIDIA GPU. See docs/deployment.md.
name: descant

services:
  descant:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [serve, "${MODEL:?name a model}", --engine, vllm, --engine-url, "http://vllm:8000"]
    environment:
      DESCANT_API_KEY: ${DESCANT_API_KEY:?choose a key for clients}
      DESCANT_START_TIMEOUT: 1800  # vLLM first downloads the weights
      HF_TOKEN:
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["home:/home/descant"]
    depends_on: [vllm]  # so that vLLM stops last
    stop_grace_period: 45s  # longer than the drain timeout
    restart: unless-stopped

  # It has no key, so its port is not published.
  vllm:
    image: vllm/vllm-openai:v0.35.0
    entrypoint: [vllm, serve]
    command: ["${MODEL:?name a model}", --enable-prompt-tokens-details]
    environment:
      HF_TOKEN:
    volumes: ["weights:/root/.cache/huggingface"]
    shm_size: 8gb
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
    restart: unless-stopped

volumes:
  home:
  weights:
