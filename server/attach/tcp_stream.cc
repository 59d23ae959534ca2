#include "server/attach/tcp_stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/clock.h"

namespace acceld::attach {

TcpStream::TcpStream(Fd socket, SSL_CTX* tls)
    : socket_(std::move(socket)), tls_(tls != nullptr ? SSL_new(tls) : nullptr, SSL_free) {
  if (tls == nullptr) return;
  if (tls_ == nullptr || SSL_set_fd(tls_.get(), socket_.get()) != 1) {
    Cut();
    return;
  }
  SSL_set_accept_state(tls_.get());
}

void TcpStream::Limit(absl::Duration time, uint64_t bytes) {
  deadline_nanos_ = absl::ToUnixNanos(MonotonicNow() + time);
  allowed_bytes_ = bytes;
}

bool TcpStream::Read(std::span<char> target) {
  if (target.size() > allowed_bytes_) return false;
  allowed_bytes_ -= target.size();
  while (!target.empty()) {
    const bool is_direct = unread_.empty() && target.size() >= buffer_.size();
    if (!is_direct && unread_.empty()) unread_ = std::span(buffer_).first(ReadSome(buffer_));
    const size_t size = is_direct ? ReadSome(target) : std::min(target.size(), unread_.size());
    if (size == 0) return false;
    if (!is_direct) {
      std::ranges::copy(unread_.first(size), target.begin());
      unread_ = unread_.subspan(size);
    }
    target = target.subspan(size);
  }
  return true;
}

bool TcpStream::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    const size_t size = WriteSome(bytes);
    if (size == 0) return false;
    bytes.remove_prefix(size);
  }
  return true;
}

void TcpStream::Cut() const { shutdown(socket_.get(), SHUT_RDWR); }

size_t TcpStream::ReadSome(std::span<char> target) {
  if (tls_ == nullptr)
    return WithoutTls(POLLIN, [&] { return recv(socket_.get(), target.data(), target.size(), 0); });
  return WithTls(
      [&](SSL* tls, size_t* done) { return SSL_read_ex(tls, target.data(), target.size(), done); });
}

size_t TcpStream::WriteSome(std::string_view bytes) {
  if (tls_ == nullptr) {
    return WithoutTls(
        POLLOUT, [&] { return send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL); });
  }
  return WithTls(
      [&](SSL* tls, size_t* done) { return SSL_write_ex(tls, bytes.data(), bytes.size(), done); });
}

size_t TcpStream::WithoutTls(short event, absl::FunctionRef<ssize_t()> call) const {
  while (true) {
    if (const ssize_t size = call(); size >= 0) return size;
    if ((errno != EAGAIN && errno != EINTR) || !Await(event)) return 0;
  }
}

size_t TcpStream::WithTls(absl::FunctionRef<int(SSL*, size_t*)> call) {
  while (true) {
    int error = 0;
    {
      const absl::MutexLock lock(tls_mutex_);
      size_t done = 0;
      if (call(tls_.get(), &done) == 1) return done;
      error = SSL_get_error(tls_.get(), 0);
      ERR_clear_error();
    }
    if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) return 0;
    if (!Await(error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT)) return 0;
  }
}

bool TcpStream::Await(short event) const {
  const absl::Duration left = absl::FromUnixNanos(deadline_nanos_) - MonotonicNow();
  if (left <= absl::ZeroDuration()) return false;
  pollfd watched{socket_.get(), event};
  const int64_t wait = absl::ToInt64Milliseconds(std::min(left, absl::Hours(1))) + 1;
  return poll(&watched, 1, static_cast<int>(wait)) >= 0 || errno == EINTR;
}

}  // namespace acceld::attach
