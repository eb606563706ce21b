/* Saves each registered image in a file named after it, and says how the images were grouped. */
#include <stdio.h>

struct image {
    const char *name, *begin, *end;
    size_t size;
};

void __sycl_register_lib(const struct image *images, int count) {
    printf("%d\n", count);
    for (const struct image *image = images; image < images + count; image++) {
        FILE *file = fopen(image->name, "wb");
        fwrite(image->begin, 1, image->end ? image->end - image->begin : image->size, file);
        fclose(file);
    }
}

int main(void) {}
