/* Runs one inference. Arguments: entry point, step count, then files for the code and for each
   region of memory, which are mapped so that results land in them. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static uint64_t map(const char *path, int protection, int sharing) {
    int file = open(path, O_RDWR);
    void *memory = mmap(0, lseek(file, 0, SEEK_END), protection, sharing, file, 0);
    if (memory == MAP_FAILED) exit(2);
    return (uint64_t)memory;
}

int main(int count, char **arguments) {
    uint64_t regions[64], code = map(arguments[3], PROT_READ | PROT_EXEC, MAP_PRIVATE);
    for (int i = 4; i < count; i++)
        regions[i - 4] = map(arguments[i], PROT_READ | PROT_WRITE, MAP_SHARED);
    uint64_t job[12] = {code, regions[1], regions[1], 0, atoi(arguments[2]), (uint64_t)regions, 1};
    return ((int64_t (*)(uint64_t *))(code + atoi(arguments[1])))(job) != 0;
}
