// Run by the build: writes the man page and the completions into the folder that it is given.
#include <filesystem>
#include <fstream>

#include "cli/completion/completion.h"
#include "cli/reference/reference.h"

int main(int argc, char** argv) try {
  using namespace ckpt::app;
  const std::filesystem::path folder = argc > 1 ? argv[1] : ".";
  std::filesystem::create_directories(folder);
  const auto write = [&](const char* name, const std::string& text) {
    return static_cast<bool>(std::ofstream(folder / name) << text << std::flush);
  };
  return write("ckpt.1", man_page(describe_commands())) &&
                 write("ckpt", completion_script("bash")) &&
                 write("_ckpt", completion_script("zsh")) &&
                 write("ckpt.fish", completion_script("fish"))
             ? 0
             : 1;
} catch (const std::exception&) {
  return 1;
}
