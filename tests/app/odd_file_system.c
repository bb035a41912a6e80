// Preloaded into ckpt, this answers as shared file systems may. $ODDITY chooses how.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

// Older kernels' headers lack it.
#define FUSE_SUPER_MAGIC 0x65735546
#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int is(const char* oddity) {
  return strcmp(getenv("ODDITY"), oddity) == 0;
}

static int fail(int number) {
  errno = number;
  return -1;
}

// Every call, once.
static int is_interrupted(void) {
  static __thread int turn;
  if (!is("interrupts") || (turn = !turn) == 0) return 0;
  errno = EINTR;
  return 1;
}

// The look-up whose number is $FAILING, which is then printed.
static int is_unreadable(void) {
  static _Atomic int count;
  if (!is("bad look-up") || ++count != atoi(getenv("FAILING"))) return 0;
  fputs("injected\n", stderr);
  errno = EIO;
  return 1;
}

static int renumbered(int result, struct stat* status) {
  static _Atomic int count;
  if (result == 0 && is("new inodes") && S_ISREG(status->st_mode)) status->st_ino += ++count;
  return result;
}

// What is left of a request that was served, and then sent again.
static int resent(int result, int number) {
  return result == 0 && is("resends") ? fail(number) : result;
}

int stat(const char* path, struct stat* status) {
  return is_interrupted() || is_unreadable() ? -1 : renumbered(NEXT(stat)(path, status), status);
}

int lstat(const char* path, struct stat* status) {
  return is_interrupted() || is_unreadable() ? -1 : renumbered(NEXT(lstat)(path, status), status);
}

int fstat(int file, struct stat* status) {
  return is_interrupted() ? -1 : renumbered(NEXT(fstat)(file, status), status);
}

// What a program that was built against glibc 2.32 or earlier calls in place of those three.
int __xstat(int version, const char* path, struct stat* status) {
  return stat(path, status);
}

int __lxstat(int version, const char* path, struct stat* status) {
  return lstat(path, status);
}

int __fxstat(int version, int file, struct stat* status) {
  return fstat(file, status);
}

int statx(int folder, const char* path, int flags, unsigned mask, struct statx* status) {
  const int result = NEXT(statx)(folder, path, flags, mask, status);
  if (is("old kernel")) {
    status->stx_attributes &= ~STATX_ATTR_MOUNT_ROOT;
    status->stx_attributes_mask &= ~STATX_ATTR_MOUNT_ROOT;
  }
  return result;
}

DIR* opendir(const char* path) {
  return is_interrupted() || is_unreadable() ? NULL : NEXT(opendir)(path);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = (flags & O_CREAT) != 0 ? va_arg(rest, int) : 0;
  va_end(rest);
  return is_interrupted() ? -1 : NEXT(open)(path, flags, mode);
}

int mkdir(const char* path, mode_t mode) {
  return is_interrupted() ? -1 : resent(NEXT(mkdir)(path, mode), EEXIST);
}

int link(const char* from, const char* to) {
  return is_interrupted() ? -1 : resent(NEXT(link)(from, to), EEXIST);
}

int remove(const char* path) {
  return is_interrupted() ? -1 : resent(NEXT(remove)(path), ENOENT);
}

int chmod(const char* path, mode_t mode) {
  return is_interrupted() ? -1 : NEXT(chmod)(path, mode);
}

int flock(int file, int operation) {
  return is_interrupted() ? -1 : NEXT(flock)(file, operation);
}

int fsync(int file) {
  return is_interrupted() ? -1 : NEXT(fsync)(file);
}

int renameat2(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) {
  if (flags != 0 && (is("resends") || is("bad look-up"))) return fail(EINVAL);
  const int result = NEXT(renameat2)(from_folder, from, to_folder, to, flags);
  // The interruption comes too late to stop it.
  return result == 0 && is("interrupts") ? fail(EINTR) : resent(result, ENOENT);
}

int fstatfs(int file, struct statfs* status) {
  const int result = NEXT(fstatfs)(file, status);
  if (is("uploads")) status->f_type = FUSE_SUPER_MAGIC;
  return result;
}

ssize_t pwrite(int file, const void* data, size_t size, off_t offset) {
  if (is("uploads")) {
    if (offset == 0) usleep(20000);  // Any other worker would now come first.
    if (offset != lseek(file, 0, SEEK_END)) return fail(EINVAL);
  }
  return NEXT(pwrite)(file, data, size, offset);
}
