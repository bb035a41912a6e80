#include <cstdlib>
#include <filesystem>

#include "async/saver.h"
#include "base/limits.h"
#include "runtime/launcher.h"
#include "storage/memory_limit.h"
#include "support/helpers.h"

namespace ckpt::test {
namespace {

using Files = std::vector<std::pair<std::string, std::string>>;

std::uint64_t limit_with(const Files& files) {
  const Scratch root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root / name).parent_path());
    write_file(root / name, text + "\n");
  }
  return memory_limit(root.path());
}

/// Sets a variable of the environment while it lives.
class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) { ::setenv(name, value, 1); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { ::unsetenv(name_); }

 private:
  const char* name_;
};

}  // namespace

TEST_CASE("The tightest limit of a cgroup and its parents bounds the memory", "[training]") {
  const std::uint64_t machine = limit_with({});
  CHECK(machine > 100 * kMiB);
  const auto version2 = [](const char* top, const char* job, const char* task) {
    return limit_with(
        {{"proc/self/cgroup", "0::/job:1/task"},
         {"proc/self/mountinfo", R"(9 1 0:5 / /c\040g rw shared:4 - cgroup2 none rw)"},
         {"c g/memory.max", top},
         {"c g/job:1/memory.max", job},
         {"c g/job:1/task/memory.max", task},
         {"c g/other/memory.max", "5"}});
  };
  CHECK(version2("max", "max", "3000") == 3000);
  CHECK(version2("max", "2000", "3000") == 2000);
  CHECK(version2("1000", "max", "3000") == 1000);
  CHECK(version2("max", "", "9000000000000000") == machine);

  // A container of version 1 sees its own group at the top of the mount.
  const auto version1 = [](const char* own, const std::string& inherited) {
    return limit_with({{"proc/self/cgroup", "5:cpu:/\n4:blkio,memory:/pods/a/b\n0::/"},
                       {"proc/self/mountinfo",
                        "8 1 0:4 / /cpu rw - cgroup cgroup rw,cpu\nnonsense -\n"
                        "9 1 0:5 /pods/a /memory rw - cgroup cgroup rw,blkio,memory\n"
                        "7 1 0:5 /pods/other /other rw - cgroup cgroup rw,blkio,memory"},
                       {"other/memory.limit_in_bytes", "5"},
                       {"memory/memory.limit_in_bytes", own},
                       {"memory/b/memory.stat", "rss 1\nhierarchical_memory_limit " + inherited}});
  };
  const char* const unlimited = "9223372036854771712";
  CHECK(version1("4000", unlimited) == 4000);
  CHECK(version1(unlimited, "2000") == 2000);
  CHECK(version1(unlimited, unlimited) == machine);
}

TEST_CASE("The ranks on a machine share a quarter of its memory", "[training]") {
  SKIP_UNLESS(ranks_on_node() == 1, "a launcher started these tests");
  const std::uint64_t quarter = memory_limit() / 4;
  CHECK(default_budget() == quarter);
  const Variable slurm("SLURM_STEP_TASKS_PER_NODE", "2,3(x4),1");
  CHECK(default_budget() == quarter / 3);
  const Variable mpi("OMPI_COMM_WORLD_LOCAL_SIZE", "4");
  CHECK(default_budget() == quarter / 4);
  for (const char* nonsense : {"0", "-2", "many", ""}) {
    const Variable torchrun("LOCAL_WORLD_SIZE", nonsense);
    CHECK(default_budget() == quarter / 4);
  }
  const Variable torchrun("LOCAL_WORLD_SIZE", "8");
  CHECK(default_budget() == quarter / 8);
}

}  // namespace ckpt::test
