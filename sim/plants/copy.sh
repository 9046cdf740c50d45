# Enters a copy of the source that has bugs.patch applied. FERRYLINE_PLANT turns one of its bugs on.
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$PWD/target}"
copy="$(mktemp -d)"
trap 'rm -rf "$copy"' EXIT
git ls-files -z | xargs -0 cp --parents --preserve=timestamps --target-directory "$copy"
cd "$copy"
git apply sim/plants/bugs.patch
# With a version and a name of its own, the copy shares Lance's build and overwrites nothing.
sed -i -E 's/^(version = "[0-9.]+)"/\1-planted"/; /^ferryline-.*path/s/"(=[0-9.]+)"/"\1-planted"/' Cargo.toml
sed -i '/^\[\[bin\]\]/{n;s/.*/name = "ferryline-planted"\npath = "src\/main.rs"/}; /^\[package\]/a autobins = false' Cargo.toml
grep -rl CARGO_BIN_EXE_ferryline tests | xargs sed -i 's/CARGO_BIN_EXE_ferryline/&-planted/'
