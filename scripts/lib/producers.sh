# shellcheck shell=bash
# The producers that are too large or too slow for CI, which tests from the files that they made.
# Expects common.sh and frameworks.sh to be loaded, and the torch environment to be made.
: "${cache:?}"

# beside_torch FOLDER ARGUMENT...: packages for PYTHONPATH, where transformers does not find them.
beside_torch() {
  local name=$1
  shift
  environment_is_current "$name" "$*" && return
  DS_BUILD_OPS=0 "$cache/torch/bin/python" -m pip install -q --root-user-action=ignore --no-deps \
    --no-build-isolation --upgrade --target "$cache/$name" "$@"
  echo "$*" >"$cache/$name/.recipe"
}

# producer_from_conda NAME PACKAGE...
producer_from_conda() {
  local name=$1
  shift
  environment_is_current "$name" "$*" && return
  say "making the $name environment"
  rm -rf "${cache:?}/$name"
  micromamba create -q -y -p "$cache/$name" -c conda-forge "$@"
  echo "$*" >"$cache/$name/.recipe"
}

make_producer_environments() {
  beside_torch torch/deepspeed 'deepspeed==0.20.*' hjson py-cpuinfo msgpack einops ninja
  python_environment tensorflow "$(find_python 3.11)" --no-compile pytest tensorflow-cpu tf_keras \
    keras flax orbax-checkpoint safetensors
  beside_torch torch/megatron 'megatron-core==0.21.*' triton einops
  producer_from_conda torch-2.6 python=3.12 pytorch-cpu=2.6 numpy pytest
  # Its wheel is for another Python, but the one compiled file is not used.
  beside_torch torch-2.6/megatron --python-version 3.11 --only-binary :all: megatron-core==0.12.3 psutil
  producer_from_conda llama.cpp 'llama.cpp=*=cpu*'
  python_environment orbax-0.4 "$(find_python 3.11)" --no-compile orbax-checkpoint==0.4.8 \
    jax==0.4.23 jaxlib==0.4.23 tensorstore==0.1.51 'numpy<2' 'scipy<1.12' 'ml_dtypes<0.4'
}

# producer_python NAME ARGUMENT...: runs the Python that has that producer.
producer_python() {
  case $1 in
    deepspeed | megatron) PYTHONPATH=$cache/torch/$1 DS_ACCELERATOR=cpu "$cache/torch/bin/python" "${@:2}" ;;
    megatron-0.12) PYTHONPATH=$cache/torch-2.6/megatron "$cache/torch-2.6/bin/python" "${@:2}" ;;
    *) "$cache/$1/bin/python" "${@:2}" ;;
  esac
}
