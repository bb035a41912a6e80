#include "model/error.h"
#include "model/text.h"
#include "ops/steps.h"

namespace ckpt {

std::string unmatched_message(const Contents& contents, std::string_view flag,
                              std::string_view pattern, std::string_view what) {
  return fmt::format("{} {} matches {}; {}", flag, quote(pattern), what,
                     nearest_names(contents.graph, contents.root, pattern));
}

void report_unmatched(std::string_view rule, const std::string& message, bool allowed,
                      std::vector<Warning>& warnings) {
  if (!allowed) fail_usage("{} (--allow-unmatched lets that pass)", message);
  warnings.push_back({"unmatched", std::string(rule), message});
}

void Transformation::report_unmatched_rule(std::string_view rule,
                                           const std::string& message) const {
  ckpt::report_unmatched(rule, message, options.allow_unmatched, contents.warnings);
}

void Transformation::report_unmatched(std::string_view flag, std::string_view pattern,
                                      std::string_view what) const {
  report_unmatched_rule(pattern, unmatched_message(contents, flag, pattern, what));
}

void Transformation::report_unmatched(std::string_view flag, const GlobSet& globs) const {
  for (const std::string& glob : globs.unmatched()) report_unmatched(flag, glob);
}

std::vector<Decision> transform(Checkpoint& checkpoint, const Transforms& transforms) {
  Transformation job{contents_of(checkpoint), transforms};
  in_file(job.contents.path, [&] {
    for (const auto step :
         {take_root, take_state_dicts, select_names, keep_only_tensors, rename_values,
          orient_weights, port_names, cast_tensors, drop_tied_names, conform_to_reference}) {
      step(job);
    }
  });
  return std::move(job.decisions);
}

}  // namespace ckpt
