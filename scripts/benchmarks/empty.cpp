// Linked to the same libraries as ckpt, to show what loading them costs.
int main() {}
