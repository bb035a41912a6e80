// Run by the build: writes the man page and the completions into the folder that it is given.
#include <filesystem>
#include <fstream>

#include "cli/reference/reference.h"

int main(int argc, char** argv) try {
  using namespace ckpt::app;
  const std::filesystem::path folder = argc > 1 ? argv[1] : ".";
  std::filesystem::create_directories(folder);
  const std::vector<CommandInfo> commands = describe_commands();
  const auto write = [&](const char* name, const std::string& text) {
    return static_cast<bool>(std::ofstream(folder / name) << text << std::flush);
  };
  return write("ckpt.1", man_page(commands)) && write("ckpt", bash_completion(commands)) &&
                 write("_ckpt", zsh_completion(commands))
             ? 0
             : 1;
} catch (const std::exception&) {
  return 1;
}
