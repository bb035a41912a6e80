#include "transform/average.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/descriptions.h"
#include "checkpoint/integrity.h"
#include "model/facts/digest.h"
#include "model/facts/key_table.h"
#include "model/facts/traits.h"
#include "model/outsized.h"
#include "sources/arithmetic/weighted_sum.h"
#include "sources/basic.h"
#include "transform/edit.h"
#include "transform/quantized/weights.h"

namespace ckpt {
namespace {

bool is_averaged(const TensorNode& tensor) {
  return tensor.layout == Layout::dense && is_numeric(tensor.view.dtype) &&
         is_inexact(tensor.view.dtype);
}

bool is_taken_from_last(const TensorNode& tensor) {
  const Family kind = family(tensor.view.dtype);
  return tensor.layout == Layout::numpy_raw ||
         (tensor.layout == Layout::dense && (kind == Family::integer || kind == Family::boolean));
}

[[noreturn]] void fail_quantized(const std::string& name) {
  fail_unsupported("{} is quantized, and cannot be averaged as it is stored", quote(name),
                   use({{Option::dequantize, "DTYPE"}}));
}

void require_averageable(const Contents& source) {
  require_finished_and_typed(source);
  const std::vector<Named> tensors = named_tensors(source.graph, source.root);
  // The mean of the values times the mean of the scales is not the mean of the weights.
  if (const auto weights = quantized::find_weights(source.graph, tensors); !weights.empty())
    fail_quantized(tensors[weights[0].values()].name);
  for (const Named& each : tensors) {
    const TensorNode& tensor = source.graph.tensor(each.value);
    in_tensor(each.name, [&] { require_readable(tensor); });
    if (tensor.layout == Layout::blocks) fail_quantized(each.name);
    if (is_averaged(tensor) || is_taken_from_last(tensor)) continue;
    if (tensor.layout == Layout::untyped)
      fail_usage("the dtype of {} is unknown", quote(each.name), describe_with_spec());
    const TensorFacts facts = facts_of(source.graph, each.value);
    fail_unsupported("{} is a {} {} tensor, which cannot be averaged", quote(each.name),
                     facts.layout, printable(facts.dtype),
                     with({Option::exclude}, "leaves it out"));
  }
}

void require_same_shapes(const Contents& last, const Contents& source) {
  const Descriptions wanted = in_file(last.path, [&] { return describe_tensors(last); });
  std::vector<Finding> findings = compare_descriptions(wanted, describe_tensors(source));
  std::erase_if(findings, [](const Finding& each) { return each.kind == "dtype"; });
  if (findings.empty()) return;
  constexpr std::size_t kMostShown = 10;
  Message message = say("its tensors do not agree with those of {}:", quote(last.path));
  for (const Finding& each : std::span(findings).first(std::min(findings.size(), kMostShown))) {
    message.add_item(say("{}: {}", quote(each.name),
                         each.kind == "missing"      ? "only the other has it"
                         : each.kind == "unexpected" ? "only this one has it"
                                                     : each.message));
  }
  if (findings.size() > kMostShown)
    message.add_item(say("and {} more", findings.size() - kMostShown));
  message.add_line(say("Names and shapes must agree",
                       use({Option::root, Option::include, Option::exclude}, "to choose tensors")));
  fail_at(ErrorKind::usage, message);
}

std::map<std::string, Digest> digests_of_plain_values(const Contents& contents) {
  std::map<std::string, Digest> digests;
  const bool has_keys = key_table_of(contents) != kAbsent;
  for_each_fact(contents, [&](const std::string& name, const Fact& fact) {
    if (contents.graph.is(fact.value, Kind::tensor)) return;
    const Digest digest =
        fact.value == kAbsent ? digest_of(fact.text) : digest_of(contents.graph, fact.value);
    digests[std::string(has_keys ? without_item_number(name) : name)] += digest_of(name, digest);
  });
  return digests;
}

class Averaging {
 public:
  explicit Averaging(Contents& last)
      : last_(last),
        tensors_(named_tensors(last.graph, last.root)),
        plain_values_(digests_of_plain_values(last)),
        terms_(tensors_.size()) {}

  void add(const Contents& source, double weight) {
    require_averageable(source);
    if (&source != &last_) {
      require_same_shapes(last_, source);
      compare_plain_values(source);
    }
    std::map<std::string, Value> own;
    for (Named& tensor : named_tensors(source.graph, source.root))
      own.emplace(std::move(tensor.name), tensor.value);
    for (std::size_t i = 0; i < tensors_.size(); ++i)
      add_tensor(i, source.graph.tensor(own.at(tensors_[i].name)), weight);
  }

  void finish(bool allow_overflow) {
    std::vector<Edit> edits;
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      if (terms_[i].empty()) continue;
      // Tied only if every source has the tie.
      Digest inputs;
      for (const Term& term : terms_[i]) inputs = digest_of(view_key(term.tensor), inputs);
      const Tensor sum = weighted_sum(terms_[i], std::nullopt, terms_[i].back().tensor.dtype,
                                      {tensors_[i].name, allow_overflow});
      edits.push_back({{i}, {{sum}}, inputs.hex()});
      terms_[i] = {};
    }
    if (edits.empty()) fail_usage("there is no floating-point tensor to average");
    apply_edits(last_, tensors_, std::move(edits), "averaging");
    if (differing_.empty()) return;
    last_.warn("not-averaged", *differing_.begin(),
               say("integer tensors and plain values come from the last source, and these differ "
                   "in the others: {}",
                   quote_some({differing_.begin(), differing_.end()}, 10)));
  }

 private:
  void add_tensor(std::size_t i, const TensorNode& own, double weight) {
    const std::string& name = tensors_[i].name;
    const TensorNode& last = last_.graph.tensor(tensors_[i].value);
    if ((is_averaged(own) || is_averaged(last)) &&
        family(own.view.dtype) != family(last.view.dtype)) {
      fail_usage("{} is {} here, and {} in {}", quote(name), to_string(own.view.dtype),
                 to_string(last.view.dtype), quote(last_.path));
    }
    if (is_averaged(last)) return terms_[i].push_back({own.view, weight});
    if (&own == &last || differing_.contains(name)) return;
    const auto comparable = [&](const Tensor& tensor) {
      const bool alike = own.view.dtype == last.view.dtype;
      return dense_bytes(alike ? tensor : cast_tensor(tensor, DType::int64, {name, true}));
    };
    if (!same_bytes(*comparable(own.view), *comparable(last.view))) differing_.insert(name);
  }

  void compare_plain_values(const Contents& source) {
    std::vector<std::pair<std::string, Digest>> different;
    std::ranges::set_symmetric_difference(plain_values_, digests_of_plain_values(source),
                                          std::back_inserter(different));
    for (auto& each : different) differing_.insert(std::move(each.first));
  }

  Contents& last_;
  std::vector<Named> tensors_;
  std::map<std::string, Digest> plain_values_;
  std::vector<std::vector<Term>> terms_;
  std::set<std::string> differing_;
};

}  // namespace

Checkpoint average_checkpoints(std::vector<Checkpoint> sources, const std::vector<double>& weights,
                               bool allow_overflow) {
  Contents& last = contents_of(sources.back());
  last.warnings.clear();
  Averaging averaging(last);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const Contents& source = contents_of(sources[i]);
    in_file(source.path, [&] { averaging.add(source, weights.at(i)); });
  }
  averaging.finish(allow_overflow);
  return std::move(sources.back());
}

}  // namespace ckpt
