//! keeper KEY: leaves a key in live, dropped and outgrown vectors, and on the stack.
use std::hint::black_box;
use std::io::Read;

struct Keyring {
    bytes: Vec<u8>,
}

impl Keyring {
    fn load(path: &str) -> Keyring {
        let mut bytes = vec![0; 32];
        let mut file = std::fs::File::open(path).unwrap();
        file.read_exact(&mut bytes).unwrap(); // writes: read
        Keyring { bytes }
    }
}

#[inline(never)]
fn on_stack(key: &[u8]) {
    let mut deep = [0u8; 32768];
    deep[..32].copy_from_slice(key); // writes: stack
    black_box(&mut deep);
}

fn main() {
    let ring = black_box(Keyring::load(&std::env::args().nth(1).unwrap()));
    let mut dropped = black_box(vec![0u8; 700]);
    let mut growing = black_box(vec![0u8; 900]);
    std::mem::forget(black_box(vec![0u8; 900]));
    dropped[64..96].copy_from_slice(&ring.bytes); // writes: dropped
    growing[64..96].copy_from_slice(&ring.bytes); // writes: outgrown
    black_box(&mut growing).reserve(50_000); // writes: moved; frees: outgrown
    drop(black_box(dropped)); // frees: dropped
    on_stack(&ring.bytes);
    std::mem::forget(black_box((ring, growing)));
}
