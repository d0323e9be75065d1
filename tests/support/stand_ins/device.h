/* What both stand-ins share: strictness, and an NPU that two processes must never use at once. */
#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define REQUIRE(condition) \
    if (!(condition)) { fprintf(stderr, "E rkllm: VIOLATION: %s\n", #condition); abort(); }

/* Tells a test what arrived, which the daemon's log must not. */
#define NOTE(...) dprintf(open_device(), __VA_ARGS__)

static int open_device(void) {
    static int device = -1;
    const char *path = getenv("STAND_IN_DEVICE");
    if (device < 0) device = open(path ? path : "/dev/null", O_RDWR | O_CREAT | O_APPEND, 0600);
    return device;
}

static void enter_npu(void) {
    if (getenv("STAND_IN_DEVICE")) REQUIRE(flock(open_device(), LOCK_EX | LOCK_NB) == 0);
}

static void leave_npu(void) { flock(open_device(), LOCK_UN); }

/* A process has memory on the NPU until it ends, however it ends. So it has one of these locks. */
enum { FIRST_TENANT = 16, TENANTS = 32 };

static struct flock tenant(int n) {
    return (struct flock){.l_type = F_WRLCK, .l_start = FIRST_TENANT + n, .l_len = 1};
}

static void allocate(void) {
    for (int n = 0; n < TENANTS; n++) {
        struct flock place = tenant(n);
        if (fcntl(open_device(), F_SETLK, &place) == 0) return;
    }
}

static uint32_t neighbours(void) {
    uint32_t found = 0;
    for (int n = 0; n < TENANTS; n++) {
        struct flock place = tenant(n);
        if (fcntl(open_device(), F_GETLK, &place) == 0 && place.l_type != F_UNLCK) found |= 1u << n;
    }
    return found;
}
