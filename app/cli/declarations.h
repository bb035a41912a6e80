#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <deque>
#include <utility>

#include "ckpt/files.h"
#include "ckpt/text.h"
#include "cli/arguments.h"
#include "cli/help_text.h"
#include "cli/option_groups.h"

// Each command with its arguments and options. It is inline because CLI11 is slow to compile.
namespace ckpt::app {

[[noreturn]] inline void fail_usage(const std::string& message) {
  throw Error(ErrorKind::usage, message);
}

inline unsigned count_up_to(std::uint64_t most, std::string_view flag, std::string_view text) {
  std::uint64_t count = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), count);
  if (result.ec != std::errc() || result.ptr != text.data() + text.size())
    fail_usage(fmt::format("{} '{}' is not a whole number from 0 up", flag,
                           printable(without_secrets(text))));
  return static_cast<unsigned>(std::min(count, most));
}

// Newer versions of CLI11 reflow them, which ruins the examples.
template <class Formatter>
void keep_footers_as_written(Formatter& formatter) {
  if constexpr (requires { formatter.enable_footer_formatting(false); })
    formatter.enable_footer_formatting(false);
}

/// The words whose meaning depends on the rest of the line.
struct Unsettled {
  bool final_snapshot = false;
  bool each = false;
  std::vector<std::string> more_paths;
  std::vector<std::string> help_topic;
};

class Declarations {
 public:
  /// If `first_word` names a command, the others are left out, which saves a fifth of the start-up.
  explicit Declarations(std::string_view first_word = {})
      : app_("Save, inspect, convert and verify model checkpoints.", "ckpt") {
    app_.get_formatter()->column_width(30);
    keep_footers_as_written(*app_.get_formatter());
    app_.footer(help::kMain);
    app_.require_subcommand(0, 1);
    add_general(app_);
    constexpr std::pair<std::string_view, void (Declarations::*)()> kCommands[] = {
        {"inspect", &Declarations::add_inspect}, {"convert", &Declarations::add_convert},
        {"save", &Declarations::add_save},       {"average", &Declarations::add_average},
        {"verify", &Declarations::add_verify},   {"diff", &Declarations::add_diff},
        {"run", &Declarations::add_run}};
    for (const auto& [name, add] : kCommands) {
      if (name != first_word) continue;
      (this->*add)();
      return;
    }
    for (const auto& [name, add] : kCommands) (this->*add)();
    add_general(
        command("formats", "List the formats and their dtypes", help::kFormats, Command::formats));
    add_help();
    add_completion();
  }

  CLI::App& app() { return app_; }

  // What parsing with `app` fills in.
  Arguments& arguments() { return arguments_; }
  const Unsettled& unsettled() const { return unsettled_; }

  /// After parsing.
  void set_ordered_options() const {
    for (const Options& options : declared_) options.set_in_order();
  }

 private:
  CLI::App& command(const char* name, const char* description, const char* footer, Command which,
                    CLI::App* parent = nullptr) {
    return *(parent != nullptr ? parent : &app_)
                ->add_subcommand(name, description)
                ->footer(footer)
                ->callback([this, which] { arguments_.command = which; });
  }

  void add_general(CLI::App& command) {
    command.set_version_flag("--version", "ckpt " + std::string(version()), "Print the version");
    command.add_flag_callback(
        "--json", [this] { arguments_.json = true; }, "Print one JSON object");
    command.add_flag_callback(
        "-q,--quiet", [this] { arguments_.quiet = true; },
        "No notes, progress or word of success; warnings stay");
    const auto take_threads = [this](const std::string& text) {
      arguments_.threads = count_up_to(1024, "--threads", text);
      if (arguments_.threads == 0) fail_usage("--threads must be at least 1");
    };
    command
        .add_option_function<std::string>("--threads", take_threads,
                                          "Worker threads (default: suits the machine)")
        ->type_name("N")
        ->group("Options");
  }

  // The positionals come before this.
  template <class Request>
  Options& begin_options(CLI::App& command, Request& request) {
    add_general(command);
    return declared_.emplace_back(command, request);
  }

  void add_mpi(Options& options) {
    options.own_flag("--mpi", arguments_.mpi, "Work with the other ranks that mpirun started");
  }

  void add_convert_and_save_options(Options& options) {
    add_writing(options);
    add_input(options);
    add_mpi(options);
    options.value(Option::global_dst_rank, "R", "Only that rank writes");
  }

  CLI::Option* add_html(Options& options, const char* help) {
    return options.own_value("--html", "FILE", help, [this](const std::string& given) {
      if (given.empty()) fail_usage("--html is given an empty value");
      arguments_.html = given;
    });
  }

  static CLI::Option* path(CLI::App& command, const char* name, std::string& target,
                           const char* help) {
    return command.add_option(name, target, help)->type_name("");
  }

  void add_inspect() {
    CLI::App& inspect = command("inspect", "List names, dtypes, shapes and sizes", help::kInspect,
                                Command::inspect);
    path(inspect, "PATH", arguments_.inspect.path,
         "A file, folder, prefix or URL; - is standard input")
        ->required();
    Options& options = begin_options(inspect, arguments_.inspect);
    options.begin_group("Showing");
    ListingArguments& to = arguments_.listing;
    CLI::Option* tree = options.own_flag("--tree", to.tree, "Group by module, with sums");
    const auto take_depth = [&to](const std::string& text) {
      to.depth = count_up_to(100000, "--depth", text);
    };
    options.own_value("--depth", "N", "Levels of the tree", take_depth)->needs(tree);
    CLI::Option* stats = options.flag(Option::stats, "Read the data: range, mean, NaNs, histogram");
    CLI::Option* show = options.value(Option::show, "NAME", "Print one tensor or value")
                            ->excludes(tree)
                            ->excludes(stats);
    options.own_flag("--all", to.all, "Do not fold repeated blocks");
    add_html(options, "Read the data, and write a page about it")->excludes(show);
    add_input(options);
  }

  void add_convert() {
    CLI::App& convert = command("convert", "Write a checkpoint in another format", help::kConvert,
                                Command::convert);
    commands::ConvertRequest& request = arguments_.convert;
    path(convert, "SRC", request.source, "A file, folder, prefix or URL; - is standard input")
        ->required();
    path(convert, "DST", request.destination, "A file, a folder (ending in /), an s3:// URL or -")
        ->required();
    Options& options = begin_options(convert, request);
    add_convert_and_save_options(options);
    options.value(Option::to_ranks, "M", "Merge the N ranks, and cut the result into M");
  }

  void add_average() {
    CLI::App& average = command("average", "Write the weighted sum of several checkpoints",
                                help::kAverage, Command::average);
    commands::AverageRequest& request = arguments_.average;
    path(average, "DST", request.destination, "A file, a folder (ending in /), an s3:// URL or -")
        ->required();
    average.add_option("SRC", request.sources, "The checkpoints, in any formats")->type_name("");
    Options& options = begin_options(average, request);
    options.begin_group("Averaging");
    options.value(Option::weights, "W,...", "One for each source, used as given (default 1/N)");
    options.value(Option::run, "DIR", "Take the sources from that run folder");
    options.value(Option::last, "N", "Its newest N checkpoints, oldest first");
    add_writing(options);
    add_input(options);
  }

  void add_run() {
    CLI::App* run =
        app_.add_subcommand("run", "List, resume, prune and scan a folder of checkpoints")
            ->footer(help::kRun);
    add_general(*run);
    const auto add = [&](const char* name, const char* description, Command which) -> Options& {
      CLI::App& action = command(name, description, help::kRun, which, run);
      path(action, "DIR", arguments_.run.folder, "The run folder")->required();
      return begin_options(action, arguments_.run);
    };
    add("list", "List the checkpoints, oldest commit first", Command::run_list);
    add("latest", "Print the path of the newest whole checkpoint", Command::run_latest)
        .flag(Option::verify, "Check every byte against its manifest");
    add("final", "Print the path of the final snapshot", Command::run_final);
    Options& prune =
        add("prune", "Remove old checkpoints, by default by the last rule", Command::run_prune);
    add_retention(prune);
    prune.flag(Option::dry_run, "Only say what would go");

    CLI::App& scan = command("scan", "Follow norms, updates and NaNs along the run", help::kScan,
                             Command::run_scan, run);
    path(scan, "DIR", arguments_.scan.folder, "The run folder")->required();
    Options& options = begin_options(scan, arguments_.scan);
    add_html(options, "Write a page with charts");
    add_reading(options);
    add_transforms(options);
  }

  void add_save() {
    CLI::App& save = command("save", "Build a checkpoint from parts", help::kSave, Command::save);
    commands::SaveRequest& request = arguments_.save;
    path(save, "DST", request.destination,
         "A file, a folder (ending in /), an s3:// URL or -; left out with --run");
    save.add_option("ITEM", request.items.items, "A part, in one of the forms below")
        ->type_name("");
    Options& options = begin_options(save, request);
    options.begin_group("Parts");
    options.repeated(Option::set, "NAME=JSON",
                     "Set a plain value; @FILE reads the JSON from a file");
    options.repeated(Option::items, "FILE", "More items, as JSON");
    options.value(Option::seed, "N", "For random: items (default 0)");

    options.begin_group("Saving into a run folder");
    CLI::Option* folder =
        options.value(Option::run, "DIR", "Write DIR/checkpoint-ID, and print its path");
    CLI::Option* id = options.value(Option::id, "ID", "Such as the step")->needs(folder);
    options.own_flag("--final", unsettled_.final_snapshot, "Write the final snapshot instead")
        ->needs(folder)
        ->excludes(id);
    options.repeated(Option::metric, "NAME=X", "Record a figure, such as loss=0.31")->needs(folder);
    for (CLI::Option* rule : add_retention(options)) rule->needs(folder);
    add_convert_and_save_options(options);
  }

  void add_verify() {
    CLI::App& verify =
        command("verify", "Check one checkpoint, or compare two", help::kVerify, Command::verify);
    commands::VerifyRequest& request = arguments_.verify;
    path(verify, "EXPECTED", request.expected, "The checkpoint to check, or to compare with")
        ->required();
    const auto take_actual = [&request](const std::string& given) { request.actual = given; };
    CLI::Option* actual = verify
                              .add_option_function<std::string>(
                                  "ACTUAL", take_actual, "The checkpoint that should equal it")
                              ->type_name("");
    verify
        .add_option("PATH", unsettled_.more_paths,
                    "With --each, there may be more files and folders")
        ->type_name("");
    Options& options = begin_options(verify, request);
    options.begin_group("Comparing two");
    options.real(Option::atol, "Absolute tolerance for floating values")->needs(actual);
    options.real(Option::rtol, "Tolerance relative to the expected value")->needs(actual);
    options.value(Option::actual_from, "FORMAT", "The format of ACTUAL")->needs(actual);
    options.flag(Option::both, "Apply the transforms to ACTUAL too")->needs(actual);
    options.value(Option::tied, "copy|once", "once: expect only the first name of tied tensors");

    options.begin_group("Checking");
    options.own_flag("--each", unsettled_.each,
                     "Check every checkpoint in or under the paths on its own");
    CLI::Option* safe =
        options.flag(Option::safe, "Loading it in Python can only construct tensors and data");
    options.repeated(Option::allow, "GLOB", "Trust these too, such as argparse.Namespace")
        ->needs(safe);
    options.flag(Option::finite, "No NaN or infinity");
    options.repeated(Option::nonzero, "GLOB", "These tensors are not all zeros");
    options.value(Option::manifest, "FILE", "Check the digests recorded there");
    options.value(Option::write_manifest, "FILE", "Record each tensor's digest");
    CLI::Option* round_trip = options.repeated(Option::roundtrip, "FORMAT,...|all",
                                               "Write in each format, read back and compare");
    round_trip->excludes(actual);
    options.value(Option::work_dir, "DIR", "A local folder for the round trips")->needs(round_trip);
    options.value(Option::device, "cuda:N", "Make the round trips from that device")
        ->needs(round_trip);
    options.own_value("--junit", "FILE", "Write a JUnit XML report",
                      [this](const std::string& given) {
                        if (given.empty()) fail_usage("--junit is given an empty value");
                        arguments_.junit = given;
                      });
    add_input(options);
    add_mpi(options);
    options.value(Option::to_ranks, "M", "ACTUAL has M ranks, and not N")->needs(actual);
  }

  void add_diff() {
    CLI::App& diff = command("diff", "Say what changed between two checkpoints, and by how much",
                             help::kDiff, Command::diff);
    commands::DiffRequest& request = arguments_.diff;
    path(diff, "BEFORE", request.before, "A file, folder, prefix or URL; - is standard input")
        ->required();
    path(diff, "AFTER", request.after, "Likewise, in any format")->required();
    Options& options = begin_options(diff, request);
    options.begin_group("Showing");
    ListingArguments& to = arguments_.listing;
    options.value(Option::depth, "N", "Sum by module, N levels down");
    CLI::Option* top = options.own_value(
        "--top", "N", "List only the N largest changes, without folding",
        [&to](const std::string& text) { to.top = count_up_to(UINT32_MAX, "--top", text); });
    options.own_flag("--all", to.all, "List every change, without folding")->excludes(top);
    add_html(options, "Write a page with a heat map and a table");
    options.begin_group("Comparing");
    options.value(Option::actual_from, "FORMAT", "The format of AFTER");
    options.flag(Option::both, "Apply every transform to AFTER too");
    options.value(Option::tied, "copy|once", "once: take only the first name of tied tensors");
    add_input(options);
    options.value(Option::to_ranks, "M", "AFTER has M ranks, and not N");
  }

  void add_help() {
    CLI::App& help = command("help", "Print the help of a command", help::kHelp, Command::help);
    help.add_option("COMMAND", unsettled_.help_topic, "Such as convert, or run latest")
        ->type_name("");
    add_general(help);
  }

  void add_completion() {
    CLI::App& completion = command("completion", "Print a completion script for a shell",
                                   help::kCompletion, Command::completion);
    completion.add_option("SHELL", arguments_.shell, "bash, zsh or fish")
        ->type_name("")
        ->required();
    add_general(completion);
  }

  CLI::App app_;
  Arguments arguments_;
  Unsettled unsettled_;
  std::deque<Options> declared_;
};

}  // namespace ckpt::app
