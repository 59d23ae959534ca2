#include "base/os/peer_user.h"

#include <netdb.h>
#include <poll.h>
#include <sys/fsuid.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <unistd.h>

#include <optional>
#include <string>
#include <tuple>

#include "base/os/file.h"
#include "gtest/gtest.h"

namespace acceld {
namespace {

struct Route {
  const char* listen;
  const char* connect;
};

// `attach` is bind or connect. Invalid if the host lacks such addresses.
Fd SocketOf(const char* host, int port, int (*attach)(int, const sockaddr*, socklen_t)) {
  const addrinfo wanted{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host, std::to_string(port).c_str(), &wanted, &found) != 0) return {};
  Fd fd(socket(found->ai_family, SOCK_STREAM, 0));
  // A port that connect chooses may be other connections' too, and then cannot be taken over.
  const sockaddr_storage any{.ss_family = static_cast<sa_family_t>(found->ai_family)};
  if (attach == connect &&
      bind(fd.get(), reinterpret_cast<const sockaddr*>(&any), found->ai_addrlen) != 0) {
    fd = {};
  }
  if (attach(fd.get(), found->ai_addr, found->ai_addrlen) != 0) fd = {};
  freeaddrinfo(found);
  return fd;
}

class PeerUserTest : public ::testing::TestWithParam<std::tuple<Route, SocketTable>> {
 protected:
  void SetUp() override {
    const Route route = std::get<Route>(GetParam());
    const Fd listener = SocketOf(route.listen, 0, bind);
    if (!listener.valid()) GTEST_SKIP() << "this host lacks " << route.listen;
    ASSERT_EQ(listen(listener.get(), 1), 0);
    // A socket belongs to the file system user of the thread that makes it. Only root can change
    // that.
    setfsuid(61001);
    client_ = SocketOf(route.connect, LocalEnd(listener.get()).value_or(TcpEnd()).port, connect);
    user_ = setfsuid(geteuid());
    if (!client_.valid()) GTEST_SKIP() << "this host lacks " << route.connect;
    server_ = Fd(accept(listener.get(), nullptr, nullptr));
    local_ = LocalEnd(server_.get()).value_or(TcpEnd());
    peer_ = PeerEnd(server_.get()).value_or(TcpEnd());
  }

  void CloseClient() {
    client_ = {};
    pollfd ended{server_.get(), POLLRDHUP};
    ASSERT_EQ(poll(&ended, 1, 60'000), 1);
  }

  uid_t user_ = 0;
  const SocketTable table_ = std::get<SocketTable>(GetParam());
  Fd client_;
  Fd server_;
  TcpEnd local_;
  TcpEnd peer_;
};

TEST_P(PeerUserTest, ItIsWhoeverMadeTheOtherSocket) {
  EXPECT_EQ(TcpPeerUser(server_.get(), table_), user_);
  EXPECT_EQ(TcpPeerUser(local_, peer_, table_), user_);
}

TEST_P(PeerUserTest, AClosedSocketIsNobodysAndNotRoots) {
  CloseClient();
  EXPECT_EQ(TcpPeerUser(server_.get(), table_), std::nullopt);
  EXPECT_EQ(TcpPeerUser(local_, peer_, table_), std::nullopt);
  server_ = {};
  EXPECT_EQ(TcpPeerUser(local_, peer_, table_), std::nullopt);
}

TEST_P(PeerUserTest, AListenerThatTakesThePortIsNotThePeer) {
  const linger reset{.l_onoff = 1};
  setsockopt(client_.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
  CloseClient();
  const Fd successor = SocketOf(peer_.host.c_str(), peer_.port, bind);
  ASSERT_EQ(listen(successor.get(), 1), 0);
  EXPECT_EQ(TcpPeerUser(local_, peer_, table_), std::nullopt);
}

INSTANTIATE_TEST_SUITE_P(
    , PeerUserTest,
    ::testing::Combine(::testing::Values(Route{"127.0.0.1", "127.0.0.1"}, Route{"::1", "::1"},
                                         Route{"127.0.0.2", "127.0.0.2"},
                                         Route{"127.0.0.1", "::ffff:127.0.0.1"},
                                         Route{"::ffff:127.0.0.1", "127.0.0.1"}),
                       ::testing::Values(SocketTable::kFastest, SocketTable::kProc)));

TEST(UserName, IsTheNumberWhereThereIsNoName) {
  EXPECT_EQ(UserName(0), "root");
  EXPECT_EQ(UserName(3'999'999'999), "3999999999");
}

}  // namespace
}  // namespace acceld
