# docker compose up cuda
# docker compose up cpu
#
# MODEL, SLUICE_API_KEY and HF_TOKEN come from the environment, or from .env.
name: sluice

x-server: &server
  command: ["${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}"]
  environment: [SLUICE_API_KEY, HF_TOKEN]
  # Published ports bypass the host's firewall, so set a key before widening PUBLISH_ON.
  ports:
    - "${PUBLISH_ON:-127.0.0.1}:8000:8000"
    - "${PUBLISH_ON:-127.0.0.1}:9000:9000"
  volumes: ["cache:/var/cache/sluice"]
  healthcheck:
    test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://127.0.0.1:8000/ready"]
    interval: 10s
    start_period: 30m
  stop_grace_period: 40s  # --shutdown-timeout, and time to close
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  cpu:
    <<: *server
    profiles: [cpu]
    build: {context: ., target: cpu}

  cuda:
    <<: *server
    profiles: [cuda]
    build: {context: ., target: cuda}
    shm_size: 1g  # NCCL's buffers, between GPUs that cannot reach each other's memory
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  cache:
