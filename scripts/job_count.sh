#!/bin/bash
# Prints how many compilers may run at once: one per core, with 2 GiB each. A container's limits
# count, since /proc and nproc describe its host.
set -eu

jobs=$(nproc)
at_most() { jobs=$(($1 < jobs ? $1 : jobs)); }
is_number() { [[ $1 =~ ^[0-9]+$ ]]; }

at_most $(($(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo) >> 21))

for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
  if [[ -r $file ]] && read -r bytes <"$file" && is_number "$bytes"; then
    at_most $((bytes >> 31))
  fi
done

file=/sys/fs/cgroup/cpu.max
if [[ -r $file ]] && read -r quota period <"$file" && is_number "$quota"; then
  at_most $(((quota + period - 1) / period))
fi

echo $((jobs > 0 ? jobs : 1))
