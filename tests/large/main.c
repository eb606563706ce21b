/* Apart from registry.c, so that the rest of the program can be a shared library. */
void report(void);

int main(void) { report(); }
