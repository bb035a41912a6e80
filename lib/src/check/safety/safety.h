#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "check/safety/allow_list.h"
#include "ckpt/verify.h"
#include "storage/location.h"

// Whether Python can load the files at a path without running anything but constructors of data.
// This reads the files on its own, so it does not depend on their format, on what is selected, or
// on whether a reader accepts them. What it cannot follow is a finding.
namespace ckpt {

struct UnsafeFile {
  std::string path;
  std::vector<Finding> findings;
};

class SafetyCheck {
 public:
  /// `runtime` must outlive it.
  SafetyCheck(const std::vector<std::string>& allowed, const Runtime& runtime)
      : allow_list_(allowed), runtime_(runtime) {}

  /// Judges a file and those that it names as its parts, or all that is in and below a folder.
  /// No file is judged twice.
  std::vector<UnsafeFile> judge(const std::string& path, const OpenOptions& options);
  std::vector<Warning> unmatched() const { return allow_list_.unmatched(); }

 private:
  void judge_entry(const Location& location);
  void judge_folder(const Location& location);
  void judge_file(const Location& location);
  /// Those whose names go on with these suffixes. False if there are none.
  bool judge_siblings(const Location& location, std::initializer_list<std::string_view> suffixes);
  void judge_parts(const Location& file, const OpenOptions& options);
  void judge_items(const Location& metadata);
  void add(const std::string& path, const Exposure& exposure);
  void add_unread(const std::string& path, std::string reason);

  AllowList allow_list_;
  const Runtime& runtime_;
  std::set<std::string> judged_;
  // Data files that were judged item by item. No loader takes one whole, unless an index names it.
  std::set<std::string> rows_of_items_;
  std::vector<UnsafeFile> unsafe_;
};

/// Throws if `allow` is given without `safe`.
void require_safe_for_allow(const VerifyOptions& options);

/// A pattern that matches nothing is an error, unless that is allowed, or would hide findings.
void report_unmatched_patterns(std::vector<Warning> unmatched, const VerifyOptions& options,
                               VerifyReport& report);

/// Runs `checks` with the options other than `safe`, and adds the findings of that on `paths`.
VerifyReport with_safety_check(const std::vector<std::string>& paths,
                               const OpenOptions& open_options, const VerifyOptions& options,
                               const Runtime& runtime,
                               const std::function<VerifyReport(const VerifyOptions&)>& checks);

}  // namespace ckpt
