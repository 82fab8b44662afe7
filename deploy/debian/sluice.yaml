# Settings of the sluice service. Keys are the flags of `sluice serve --help` without their dashes.
# After a change: systemctl restart sluice
#
# Secrets go in /etc/sluice/environment, with mode 600: SLUICE_API_KEY=... and HF_TOKEN=...
version: 1

# A Hugging Face id, or a folder or GGUF file that the user `sluice` can read, outside /home.
model: HuggingFaceTB/SmolLM2-135M-Instruct

# Set a key before listening on more than loopback.
host: 127.0.0.1
port: 8000
