#pragma once

#include <map>
#include <string>
#include <vector>

#include "ckpt/io.h"
#include "model/contents.h"
#include "model/value_text.h"

// Comparing tensors without reading them.
namespace ckpt {

/// For a OneFlow variable that has no `meta`.
inline Remedy describe_with_spec() {
  return {"describe it with", {{Option::spec, "FILE"}}, ""};
}

struct Description {
  TensorFacts facts;
  std::string digest = {};  ///< Empty if it is not known.
};

using Descriptions = std::map<std::string, Description>;

/// Two tensors of one name are a usage error.
Descriptions describe_tensors(const Contents& contents);

/// Adds a finding for each of shape and dtype that differs, and returns whether neither does.
/// With `across_floats`, any two floating dtypes agree, and so do any two complex ones.
bool compare_facts(const std::string& name, const TensorFacts& expected, const TensorFacts& actual,
                   bool across_floats, std::vector<Finding>& findings);

std::vector<Finding> compare_descriptions(const Descriptions& expected, const Descriptions& actual);

Finding missing_finding(const std::string& name);
Finding unexpected_finding(const std::string& name);

}  // namespace ckpt
