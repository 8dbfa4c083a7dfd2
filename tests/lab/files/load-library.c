/* Loads each library by its soname, as a CUDA program does, and prints the file that the loader took. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    for (int n = 1; n < argc; n++) {
        void *library = dlopen(argv[n], RTLD_NOW);
        struct link_map *map;
        if (!library || dlinfo(library, RTLD_DI_LINKMAP, &map)) {
            puts(dlerror());
            return 1;
        }
        puts(map->l_name);
    }
    return 0;
}
