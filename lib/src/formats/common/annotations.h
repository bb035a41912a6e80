#pragma once

#include "codecs/numpy_objects.h"
#include "model/annotation.h"

// The annotations that code outside their own format reads.

namespace ckpt {

/// Its memory order was chosen in torch, so torch gets it back.
inline constexpr Annotation kKeepStrides{.name = "keep-strides", .depends_on_strides = true};

/// A torch storage that belongs to no tensor.
inline constexpr Annotation kBareStorage{"bare-storage"};

/// A parameter or buffer of a TorchScript module.
inline constexpr Annotation kScriptState{"script-state"};

/// A `u2` array in a pickle that may be Paddle's.
inline constexpr Annotation kMaybeBfloat16{"maybe-bfloat16"};

/// With the text `fc.weight`, for a Paddle tensor that is keyed by its internal name.
inline constexpr Annotation kStructuredName{"structured-name"};

inline Warning optimizer_state_lost() {
  return make_warning("pdopt-merged", "",
                      say("the .pdopt's variables are merged with the parameters",
                          with({{Option::optimizer, "GLOB"}, Option::like}, "parts them again")));
}

/// It belongs in a `.pdopt`.
inline constexpr Annotation kOptimizerState{.name = "optimizer-state",
                                            .when_lost = optimizer_state_lost};

}  // namespace ckpt
