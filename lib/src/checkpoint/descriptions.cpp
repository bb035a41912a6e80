#include "checkpoint/descriptions.h"

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/findings.h"
#include "model/names.h"

namespace ckpt {
namespace {

std::string type_text(const TensorFacts& facts) {
  return facts.layout == "dense" ? facts.dtype
                                 : printable(fmt::format("{} {}", facts.layout, facts.dtype));
}

bool are_comparable_floats(const TensorFacts& a, const TensorFacts& b) {
  const auto first = dtype_named(a.dtype);
  const auto second = dtype_named(b.dtype);
  return first && second && is_inexact(*first) && family(*first) == family(*second);
}

}  // namespace

Descriptions describe_tensors(const Contents& contents) {
  Descriptions descriptions;
  for (const Named& tensor : named_tensors(contents.graph, contents.root)) {
    if (!descriptions.emplace(tensor.name, Description{facts_of(contents.graph, tensor.value)})
             .second) {
      fail_usage("two tensors are named {}", quote(tensor.name),
                 use({Option::root}, "to take one of them"));
    }
  }
  return descriptions;
}

bool compare_facts(const std::string& name, const TensorFacts& expected, const TensorFacts& actual,
                   bool across_floats, std::vector<Finding>& findings) {
  if (expected.shape.has_value() != actual.shape.has_value()) {
    fail_usage("the dtype and shape of {} are unknown on one side", quote(name),
               describe_with_spec());
  }
  const std::size_t before = findings.size();
  const auto shape_text = [](const TensorFacts& facts) {
    return facts.shape ? format_shape(*facts.shape) : count_of(facts.bytes, "byte");
  };
  if (expected.shape != actual.shape || (!expected.shape && expected.bytes != actual.bytes)) {
    findings.push_back(
        {"shape", name,
         fmt::format("the shape is {}, not {}", shape_text(actual), shape_text(expected))});
  }
  if (expected.layout != actual.layout ||
      (expected.dtype != actual.dtype &&
       !(across_floats && are_comparable_floats(expected, actual)))) {
    findings.push_back(
        {"dtype", name,
         fmt::format("the dtype is {}, not {}", type_text(actual), type_text(expected))});
  }
  return findings.size() == before;
}

Finding missing_finding(const std::string& name) {
  return {"missing", name, "expected, but not there"};
}

Finding unexpected_finding(const std::string& name) {
  return {"unexpected", name, "there, but not expected"};
}

std::vector<Finding> compare_descriptions(const Descriptions& expected,
                                          const Descriptions& actual) {
  std::vector<Finding> findings;
  for (const auto& [name, wanted] : expected) {
    const auto found = actual.find(name);
    if (found == actual.end()) {
      findings.push_back(missing_finding(name));
    } else if (compare_facts(name, wanted.facts, found->second.facts, false, findings) &&
               wanted.digest != found->second.digest) {
      findings.push_back({"checksum", name,
                          fmt::format("the data has changed: its digest is {}, not {}",
                                      found->second.digest, wanted.digest)});
    }
  }
  for (const auto& entry : actual) {
    if (!expected.contains(entry.first)) findings.push_back(unexpected_finding(entry.first));
  }
  hint_at_prefixes(findings);
  return findings;
}

}  // namespace ckpt
