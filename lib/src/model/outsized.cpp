#include "model/outsized.h"

#include "base/limits.h"
#include "base/text.h"

namespace ckpt {
namespace {

[[noreturn]] void fail_outsized(const Tensor& view) {
  fail(ErrorKind::limit, "a view expands {} to {}, over the limit of {}",
       format_size(view.storage->size()), format_size(byte_size(view)),
       format_size(limits::kExpandedBytes), with({Option::exclude}, "leaves it out"));
}

}  // namespace

bool is_outsized(const Tensor& view) {
  return byte_size(view) > std::max(view.storage->size(), limits::kExpandedBytes);
}

Tensor without_repeats(const TensorNode& tensor) {
  Tensor view = tensor.view;
  if (!tensor.outsized) return view;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.strides[axis] == 0) view.shape[axis] = 1;
  }
  if (byte_size(view) > limits::kExpandedBytes) fail_outsized(tensor.view);
  return view;
}

void require_readable(const TensorNode& tensor) {
  if (tensor.outsized) fail_outsized(tensor.view);
}

std::string expansion_limit_text() {
  return fmt::format("a tensor when a view expands its storage to over {}",
                     format_size(limits::kExpandedBytes));
}

}  // namespace ckpt
