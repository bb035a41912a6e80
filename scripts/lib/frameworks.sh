# shellcheck shell=bash
# One cached environment per framework: their NumPy and OpenMP needs conflict.
# Expects common.sh to be loaded.
: "${cache:?}" "${root:?}" "${warnings_as_errors:?}"

make_torch_environment() {
  local packages=(pytest 'numpy>=2' 'safetensors>=0.8' transformers xxhash zstandard
    peft diffusers compressed-tensors bitsandbytes gguf joblib lightning)
  if ! command -v micromamba >/dev/null; then
    python_environment torch "$(find_python 3.12)" torch "${packages[@]}"
    return
  fi
  # conda-forge has a CPU build; PyPI's brings gigabytes of CUDA libraries.
  environment_is_current torch "conda ${packages[*]}" && return
  say "making the torch environment"
  rm -rf "${cache:?}/torch"
  micromamba create -q -y -p "$cache/torch" -c conda-forge python=3.12 pip pytorch-cpu
  "$cache/torch/bin/python" -m pip install -q --root-user-action=ignore "${packages[@]}"
  echo "conda ${packages[*]}" >"$cache/torch/.recipe"
}

# The packers of GPTQ and AWQ, in a folder where transformers and PEFT do not find them. Only their
# Python files are used, so wheels for another Python will do.
install_packers() {
  local packages=(auto-gptq==0.7.1 autoawq==0.2.7.post3)
  environment_is_current torch/packers "${packages[*]}" && return
  "$cache/torch/bin/python" -m pip install -q --root-user-action=ignore --no-deps --no-compile \
    --only-binary :all: --python-version 3.11 --upgrade --target "$cache/torch/packers" "${packages[@]}"
  echo "${packages[*]}" >"$cache/torch/packers/.recipe"
}

# Only its loader is used, which needs few of the packages that it asks for.
install_paddlenlp() {
  local packages=(paddlenlp==2.8.1 aistudio-sdk==0.2.6 huggingface-hub==0.23.5 charset-normalizer
    colorlog filelock fsspec jinja2 markupsafe pyyaml requests six tqdm urllib3)
  environment_is_current paddle/paddlenlp "${packages[*]}" && return
  "$cache/paddle/bin/python" -m pip install -q --no-deps --no-compile "${packages[@]}"
  mkdir -p "$cache/paddle/paddlenlp"
  echo "${packages[*]}" >"$cache/paddle/paddlenlp/.recipe"
}

make_framework_environments() {
  python_environment paddle "$(find_python 3.11)" pytest setuptools 'paddlepaddle==3.3.*'
  install_paddlenlp
  # OneFlow's only build links cuDNN and cuBLAS without declaring them, and runs on the CPU too.
  python_environment oneflow "$(find_python 3.10)" pytest oneflow==0.9.0 'numpy<1.24' \
    nvidia-cudnn-cu11==8.5.0.96 nvidia-cublas-cu11
  make_torch_environment
  install_packers
  export CKPT_PYTHON_PADDLE=$cache/paddle/bin/python
  export CKPT_PYTHON_ONEFLOW=$cache/oneflow/bin/python
  export CKPT_PYTHON_TORCH=$cache/torch/bin/python
}

# PyText's own pins can no longer be met, so this lists all that it imports.
make_pytext_environment() {
  python_environment pytext "$(find_python 3.7)" --no-deps --use-pep517 --no-compile \
    pytext-nlp==0.3.3 torch==1.5.1 sentencepiece==0.1.91 torchtext==0.6.0 fairseq==0.9.0 \
    numpy==1.18.5 scipy==1.4.1 pandas==1.0.4 onnx==1.7.0 protobuf==3.20.3 tensorboard==1.14.0 \
    fvcore==0.1.1.post20200608 pytorch-dp==0.1b1 pytorch-pretrained-bert==0.6.2 'urllib3<2' \
    absl-py boto3 botocore certifi charset-normalizer future idna importlib-metadata jmespath \
    joblib markupsafe portalocker python-dateutil pytz regex requests six tqdm typing-extensions \
    werkzeug zipp
  export CKPT_PYTHON_PYTEXT=$cache/pytext/bin/python
}

# install_python_package ENVIRONMENT: builds lib/python from this checkout into that environment, or
# takes a wheel from the folder $CKPT_WHEELS if that is set.
install_python_package() {
  local pip=("$cache/$1/bin/python" -m pip install -q --root-user-action=ignore)
  if [ -n "${CKPT_WHEELS:-}" ]; then
    "${pip[@]}" --no-index --no-deps --force-reinstall --find-links "$CKPT_WHEELS" ckpt-tool
    return
  fi
  install_packages python3-dev
  "${pip[@]}" scikit-build-core 'nanobind>=3.1,<4'
  CXX=${CXX:-$(command -v c++)} "${pip[@]}" --no-build-isolation --no-deps "$root/lib/python" \
    --config-settings="build-dir=$root/build-python-$1" \
    --config-settings="cmake.define.$warnings_as_errors"
}
