#pragma once

#include <string>

#include "ckpt/error.h"

namespace ckpt::python {

/// `force=True`; empty for an option that the package does not have.
std::string as_keyword(const Setting& setting);

inline std::string message_of(const Warning& warning) {
  return warning.wording.empty() ? warning.message : spell(warning.wording, as_keyword);
}

}  // namespace ckpt::python
