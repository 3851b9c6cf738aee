// vault KEY: leaves a key in a vector that it deletes.
#include <fcntl.h>
#include <unistd.h>
#include <vector>

namespace bank
{
struct Vault {
    std::vector<char> bytes = std::vector<char>(200);

    bool fill(const char *path)
    {
        return read(open(path, O_RDONLY), &bytes[64], 32) == 32; // writes: vector
    }
};
} // namespace bank

int main(int, char **argv)
{
    auto *vault = new bank::Vault;
    bool is_filled = vault->fill(argv[1]);
    delete vault; // frees: vector
    return !is_filled;
}
