// Ranks of real second users.
#include <grp.h>

#include <algorithm>

#include "tests/fault/job.h"

namespace qr::test {
namespace {

QR_FAULT_SUITE(Tenants);

TEST_P(Tenants, UsersNeverMeetAndGetNoBytesOfAnother) {
  if (geteuid() != 0 || !may_kill()) GTEST_SKIP() << "this needs root, and no MPS";
  std::filesystem::permissions(options().runtime_dir, std::filesystem::perms::all);
  // Each rank is a whole group, of the same name and job. The second comes while the first lives.
  Job job(2, options(), [](Rank& me) {
    me.platform();
    // The libraries may lie where the other user cannot read them.
    (void)me.join("before");
    const uid_t uid = 54321 + me.rank();
    ASSERT_TRUE(setgroups(0, nullptr) == 0 && setresuid(uid, uid, uid) == 0);
    const qreduce::Communicator comm("same", 0, 1, me.options());
    for (int round = 0; round < 3; ++round) {
      const qreduce::Buffer buffer = comm.allocate(4 * kMiB);
      Array bytes = me.platform().read(buffer.data(), QR_U8, buffer.size_bytes());
      EXPECT_TRUE(bytes == Array(QR_U8, buffer.size_bytes()));
      std::fill_n(bytes.data(), bytes.size_bytes(), std::byte{0x5a});
      me.platform().write(buffer.data(), bytes);
    }
    me.get_ready();
    me.await_go();
  });
  job.await_ready();
}

}  // namespace
}  // namespace qr::test
