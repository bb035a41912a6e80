#include "codecs/archives/member.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "model/tensor.h"

namespace ckpt {

ArchiveMembers members_of_zip(const std::vector<ZipMember>& zipped) {
  ArchiveMembers members;
  for (const ZipMember& each : zipped) {
    ArchiveMember& member = members.emplace_back(ArchiveMember{.name = each.name});
    // As some programs on Windows write them.
    std::ranges::replace(member.name, '\\', '/');
    if (member.name.ends_with('/') && each.data->size() == 0) {
      member.type = ArchiveMember::Type::folder;
    } else if (each.is_link) {
      if (each.data->size() > kLongestMemberName)
        fail_damaged("the link {} leads to an overlong path", quote(each.name));
      each.check();
      member.type = ArchiveMember::Type::symbolic_link;
      member.target = read_string(*each.data, 0, each.data->size());
    } else {
      member.data = each.data;
    }
  }
  return members;
}

}  // namespace ckpt
