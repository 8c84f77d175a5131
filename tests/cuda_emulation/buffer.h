// Memory as a GPU hands it out: aligned, and full of garbage. Its size is exact, so that the
// address sanitizer catches the first byte past it. Also the files and libraries that programs
// read.
#pragma once

#include <dlfcn.h>
#include <sys/stat.h>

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

inline Buffer read_file(const std::string& path) {
  struct stat status;
  FILE* file = fopen(path.c_str(), "rb");
  if (!file || fstat(fileno(file), &status)) fail("cannot open " + path);
  Buffer buffer(status.st_size);
  if (fread(buffer.as(), 1, buffer.size(), file) != buffer.size()) fail("cannot read " + path);
  fclose(file);
  return buffer;
}

inline void write_file(const std::string& path, const void* data, size_t size) {
  FILE* file = fopen(path.c_str(), "wb");
  if (!file || fwrite(data, 1, size, file) != size || fclose(file)) fail("cannot write " + path);
}

inline void* find(const char* path, const char* name) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* symbol = library ? dlsym(library, name) : nullptr;
  if (!symbol) fail(dlerror());
  return symbol;
}

template <class Interface>
const Interface& load(const char* path, const char* entry) {
  return *reinterpret_cast<const Interface* (*)()>(find(path, entry))();
}
