#!/usr/bin/env bash
# The GPU tests, then the benchmark, cut off before eight minutes. Takes the arguments of speed.py.
cd "$(dirname "$0")/.." || exit
python=${PYTHON:-.venv/bin/python}
"$python" -c "import torch; assert torch.cuda.is_available(), 'there is no GPU'" || exit
timeout 170 "$python" -m pytest -q -m gpu
tests=$?
timeout 290 "$python" benchmarks/speed.py "$@" --also "speed.cuda_graphs=false" --also "speed.cuda_graphs=true" \
    --also "data.batch_size=1024 speed.cuda_graphs=false" --also "data.batch_size=1024 speed.cuda_graphs=true" &&
    exit "$tests"
