#include "storage/remote/s3/credentials/program.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "base/error.h"
#include "base/text.h"
#include "runtime/job.h"
#include "storage/local/descriptor.h"
#include "storage/remote/s3/credentials/fields.h"
#include "storage/remote/s3/ini_file.h"

namespace ckpt::s3 {
namespace {

class ChildProcess {
 public:
  ChildProcess(std::vector<std::string> words, const std::string& origin) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_to_start(words[0], origin, errno);
    output_ = Descriptor(ends[0], origin);
    const Descriptor writing_end(ends[1], origin);

    std::vector<char*> arguments;
    arguments.reserve(words.size() + 1);
    for (std::string& word : words) arguments.push_back(word.data());
    arguments.push_back(nullptr);

    posix_spawn_file_actions_t files;
    ::posix_spawn_file_actions_init(&files);
    ::posix_spawn_file_actions_adddup2(&files, ends[1], STDOUT_FILENO);
    // Our standard input may be a checkpoint.
    ::posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    ::posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    const int failure =
        ::posix_spawnp(&id_, arguments[0], &files, nullptr, arguments.data(), environ);
    ::posix_spawn_file_actions_destroy(&files);
    if (failure != 0) fail_to_start(words[0], origin, failure);
  }
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() {
    if (has_ended()) return;
    ::kill(id_, SIGKILL);
    while (::waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

  // To its own end, not the pipe's: it may leave an agent behind that holds the pipe.
  std::string read_to_end() {
    constexpr std::size_t kMost = std::size_t{1} << 20;
    std::string text;
    std::array<char, 4096> piece{};
    while (true) {
      throw_if_job_cancelled();
      const bool is_over = has_ended();
      pollfd waiting{output_.number(), POLLIN, 0};
      const bool is_ready = ::poll(&waiting, 1, is_over ? 0 : 20) > 0;
      const ssize_t count = is_ready ? ::read(output_.number(), piece.data(), piece.size()) : 0;
      if (count > 0) {
        text.append(piece.data(), static_cast<std::size_t>(count));
        if (text.size() > kMost) fail(ErrorKind::io, "{} prints far too much", output_.label());
      } else if (is_over) {
        return text;
      } else if (is_ready) {
        sleep_in_job(std::chrono::milliseconds(2));
      }
    }
  }

  // As `waitpid` gives it. 0 too if our program lets the system reap its children.
  int status() const { return status_; }

 private:
  [[noreturn]] static void fail_to_start(const std::string& program, const std::string& origin,
                                         int error_number) {
    fail(ErrorKind::io, "cannot run {}, {}: {}", quote(program), origin,
         std::generic_category().message(error_number));
  }

  bool has_ended() {
    has_ended_ = has_ended_ || ::waitpid(id_, &status_, WNOHANG) != 0;
    return has_ended_;
  }

  Descriptor output_;
  pid_t id_ = 0;
  int status_ = 0;
  bool has_ended_ = false;
};

}  // namespace

AccessKeys keys_of_program(const std::string& command, const std::string& origin) {
  std::optional<std::vector<std::string>> words = shell_words(command);
  if (!words || words->empty()) fail(ErrorKind::io, "{} has a quote that is not closed", origin);
  ChildProcess child(std::move(*words), origin);
  const std::string text = child.read_to_end();
  if (const int status = child.status(); status != 0) {
    throw_if_job_cancelled();  // Ctrl-C reaches it too.
    fail(ErrorKind::io, "{} ended with {} {}; run it yourself to see why", origin,
         WIFEXITED(status) ? "exit code" : "signal",
         WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
  }
  return keys_in_json(text, "SessionToken", origin);
}

}  // namespace ckpt::s3
