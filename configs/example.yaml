# sluice serve --config configs/example.yaml
#
# Keys are the flags of `sluice serve` without their dashes. A flag on the command line wins.
version: 1

model: HuggingFaceTB/SmolLM2-135M-Instruct
served-model-name: [smollm2, default]

host: 127.0.0.1
port: 8000
grpc-port: off

max-model-len: 4K
max-num-seqs: 32
kv-cache-memory-bytes: 1G
enable-prefix-caching: true

# Beyond this many waiting requests, new ones are refused rather than kept waiting.
max-num-queued-reqs: 256
shutdown-timeout: 10
