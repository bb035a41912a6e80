// Making a checkpoint fit the tensors of a live model.
#include "base/error.h"
#include "base/text.h"
#include "ckpt/load.h"
#include "kernels/cast.h"
#include "model/dtype.h"
#include "sources/elementwise.h"
#include "transform/porting/layers.h"
#include "transform/steps.h"

namespace ckpt {

Tensor cast_within_family(const Tensor& tensor, DType to, const std::string& name,
                          bool allow_overflow) {
  if (tensor.dtype == to) return tensor;
  if (family(tensor.dtype) != family(to) || !can_cast(tensor.dtype, to)) {
    fail_at(ErrorKind::usage,
            say("{} does not become {} by itself", to_string(tensor.dtype), to_string(to)), {},
            name);
  }
  return cast_tensor(tensor, to, {name, allow_overflow});
}

void port_to(Checkpoint& checkpoint, const Checkpoint& model, const Transforms& transforms) {
  Transforms guided = transforms;
  guided.like = &model;
  Transformation job{contents_of(checkpoint), guided};
  in_file(job.contents.path, [&] {
    take_reference_names(job);
    ports(guided.preset) ? port_layers(job) : orient_weights(job);
    if (!guided.casts.empty()) apply_casts(job);
  });
}

}  // namespace ckpt
