#!/usr/bin/env bash
# Train on several GPUs. For several machines, run this on each, with NNODES, NODE_RANK and
# MASTER_ADDR set. PORT and PYTHON are optional.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 CONFIG GPUS [flags of pdnet train]" >&2; exit 2; }

if [ "${NNODES:-1}" = 1 ]; then
    export GLOO_SOCKET_IFNAME=${GLOO_SOCKET_IFNAME:-lo} NCCL_SOCKET_IFNAME=${NCCL_SOCKET_IFNAME:-lo}
fi
exec "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" --node_rank="${NODE_RANK:-0}" --nproc_per_node="$2" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}" \
    "$(dirname "$0")/train.py" "$1" --launcher=pytorch "${@:3}"
