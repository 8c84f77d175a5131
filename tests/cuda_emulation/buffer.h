// Memory as a GPU hands it out: aligned, and full of garbage. Its size is exact, so that the
// address sanitizer catches the first byte past it.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string>
#include <utility>
#include <vector>

[[noreturn]] inline void fail(const std::string& message) {
  fprintf(stderr, "%s\n", message.c_str());
  _Exit(1);
}

class Buffer {
 public:
  // As a float the garbage is large but finite, and as an index it is far out of range.
  explicit Buffer(size_t size = 0) : size_(size), data_(operator new(size, kAlignment)) {
    memset(data_, 0x5a, size);
  }
  Buffer(const Buffer& other) : Buffer(other.size_) { memcpy(data_, other.data_, size_); }
  ~Buffer() { operator delete(data_, kAlignment); }

  Buffer& operator=(Buffer other) {
    std::swap(size_, other.size_);
    std::swap(data_, other.data_);
    return *this;
  }

  size_t size() const { return size_; }

  template <class T = unsigned char>
  T* as() const {
    return static_cast<T*>(data_);
  }

 private:
  static constexpr std::align_val_t kAlignment{256};

  size_t size_;
  void* data_;
};
