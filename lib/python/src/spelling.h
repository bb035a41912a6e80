#pragma once

#include <nanobind/nanobind.h>

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ckpt/error.h"

namespace ckpt::python {

/// `force=True`; empty for an option that saves and runs do not have.
std::string as_keyword(const Setting& setting);

/// What follows an option's flag.
enum class Takes { nothing, number, text };
/// The keywords of one function, by the names of their options.
using Keywords = std::map<std::string, std::pair<std::string, Takes>>;

/// `cast="bf16"`; empty for an option that is not among them.
std::string as_keyword_among(const Keywords& keywords, const Setting& setting);

/// The kind and the message of each.
nanobind::list messages_of(const std::vector<Warning>& warnings,
                           const Spelling& spelling = as_keyword);

}  // namespace ckpt::python
