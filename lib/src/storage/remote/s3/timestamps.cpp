#include "storage/remote/s3/timestamps.h"

#include <fmt/format.h>

#include <cstring>
#include <ctime>

namespace ckpt::s3 {

WallTime wall_time_now() {
  return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
}

// Not by `gmtime_r`, whose lock a forked child could find taken.
std::string compact_timestamp(WallTime time) {
  const auto day = std::chrono::floor<std::chrono::days>(time);
  const std::chrono::year_month_day date(day);
  const std::chrono::hh_mm_ss clock(time - day);
  return fmt::format("{:04}{:02}{:02}T{:02}{:02}{:02}Z", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()),
                     clock.hours().count(), clock.minutes().count(), clock.seconds().count());
}

std::optional<WallTime> parse_timestamp(std::string_view text) {
  using namespace std::chrono;
  std::string whole(text);
  if (whole.size() > 10 && whole[10] == ' ') whole[10] = 'T';
  std::tm fields{};
  const char* rest = ::strptime(whole.c_str(), "%Y-%m-%dT%H:%M:%S", &fields);
  if (rest == nullptr) return std::nullopt;
  if (*rest == '.') rest += 1 + std::strspn(rest + 1, "0123456789");
  std::tm zone{};
  if (*rest != '\0' && std::string_view(rest) != "UTC") {
    rest = ::strptime(rest, "%z", &zone);
    if (rest == nullptr || *rest != '\0') return std::nullopt;
  }
  const sys_days date = year(fields.tm_year + 1900) / (fields.tm_mon + 1) / fields.tm_mday;
  return date + hours(fields.tm_hour) + minutes(fields.tm_min) +
         seconds(fields.tm_sec - zone.tm_gmtoff);
}

}  // namespace ckpt::s3
