//! Files: round trips, what other programs write, damage, and safe replacement.

use std::fs;
use std::io::{Cursor, Write};

use wootz::io::{self, Arrays, Contents, Format, Metadata};
use wootz::{Array, DType, Error, Result, Span, bf16, c64};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

const NAMED: [Format; 3] = [Format::Npz, Format::CompressedNpz, Format::Safetensors];

fn counting(shape: &[usize], dtype: DType) -> Array {
    let bytes: Vec<u8> = (0..shape.iter().product::<usize>() * dtype.size()).map(|i| i as u8).collect();
    Array::from_bytes(&bytes, shape, dtype).unwrap()
}

fn facts(array: &Array) -> (DType, Vec<usize>, Vec<u8>) {
    (array.dtype(), array.shape().to_vec(), array.host_view().unwrap().runs().flatten().copied().collect())
}

/// Every dtype, with no axes, no elements, and as a view that is transposed, reversed and broadcast.
fn awkward_arrays() -> Arrays {
    let mut arrays = Arrays::new();
    for dtype in DType::ALL {
        let view = counting(&[3, 5], dtype).t().unwrap().narrow(0, Span::ALL.step_by(-2)).unwrap();
        arrays.insert(format!("層/{dtype}.view"), view.broadcast_to(&[2, 3, 3]).unwrap());
        for shape in [&[][..], &[7], &[0, 3], &[2, 3, 4]] {
            arrays.insert(format!("{dtype} {shape:?}.npy"), counting(shape, dtype));
        }
    }
    arrays
}

fn written(format: Format, contents: impl Into<Contents>) -> Vec<u8> {
    let mut bytes = Vec::new();
    io::write(&mut bytes, format, "memory", contents).unwrap();
    bytes
}

fn read(format: Format, bytes: &[u8]) -> Result<Contents> {
    io::read(Cursor::new(bytes), format, "memory")
}

fn npy(version: u8, descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let dict = format!("{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    let length = &(dict.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY", &[version, 0][..], length, dict.as_bytes(), data].concat()
}

fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn tensor(name: &str, dtype: &str, shape: &str, offsets: &str) -> String {
    format!(r#""{name}":{{"dtype":"{dtype}","shape":[{shape}],"data_offsets":[{offsets}]}}"#)
}

fn npz(options: SimpleFileOptions, member: &[u8]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file("w.npy", options).unwrap();
    archive.write_all(member).unwrap();
    archive.finish().unwrap().into_inner()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, cause: &str) {
    match outcome {
        Err(Error::File { path, reason }) => assert!(!path.is_empty() && reason.contains(cause), "{reason}"),
        other => panic!("expected a refusal for {cause:?}, got {other:?}"),
    }
}

#[test]
fn every_array_survives_every_format() -> Result<()> {
    let arrays = awkward_arrays();
    for array in arrays.values() {
        let bytes = written(Format::Npy, array.clone());
        assert_eq!((bytes.len() - array.nbytes()) % 64, 0, "the elements are aligned");
        assert_eq!(facts(&read(Format::Npy, &bytes)?.into_array()?), facts(array));
    }
    for format in NAMED {
        let loaded = read(format, &written(format, arrays.clone()))?.into_arrays()?;
        assert!(loaded.keys().eq(arrays.keys()));
        assert!(loaded.values().map(facts).eq(arrays.values().map(facts)));
        assert!(read(format, &written(format, Arrays::new()))?.into_arrays()?.is_empty());
    }
    Ok(())
}

#[test]
fn metadata_survives_and_the_file_is_repeatable() -> Result<()> {
    let metadata: Metadata = (0..9).map(|i| (format!("ключ {i}"), "\"a\"\n".repeat(i))).collect();
    let contents = Contents::Named(awkward_arrays(), metadata.clone());
    let bytes = written(Format::Safetensors, contents.clone());
    assert!(matches!(read(Format::Safetensors, &bytes)?, Contents::Named(_, found) if found == metadata));
    assert_eq!(bytes, written(Format::Safetensors, contents));
    Ok(())
}

#[test]
fn npy_arrays_can_follow_each_other_in_a_stream() -> Result<()> {
    let arrays = [counting(&[5], DType::I16), counting(&[2, 2], DType::U8)];
    let mut stream = Cursor::new(arrays.clone().map(|array| written(Format::Npy, array)).concat());
    for array in arrays {
        assert_eq!(facts(&io::read(&mut stream, Format::Npy, "stream")?.into_array()?), facts(&array));
    }
    Ok(())
}

#[test]
fn other_spellings_of_npy_load() -> Result<()> {
    let load = |bytes: Vec<u8>| read(Format::Npy, &bytes)?.into_array();
    for version in 1..=3 {
        let array = load(npy(version, "'>u2'", "True", "(2, 3)", &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 0]))?;
        assert_eq!((array.shape(), array.to_vec::<u16>()?), (&[2, 3][..], vec![1, 2, 3, 4, 5, 256]));
    }
    let parts = [1f32, -2.0].map(f32::to_be_bytes).concat();
    assert_eq!(load(npy(1, "'>c8'", "False", "()", &parts))?.item::<c64>()?, c64::new(1.0, -2.0));
    assert_eq!(load(npy(1, "\"|V2\"", "False", "(1, )", &[0x80, 0x3f]))?.to_vec::<bf16>()?, [bf16::ONE]);
    let of_python_2 = load(npy(1, "u'|?'", "False", "(1L, 2L)", &[0, 1]))?;
    assert_eq!((of_python_2.shape(), of_python_2.to_vec::<bool>()?), (&[1, 2][..], vec![false, true]));
    let zip64 = npz(SimpleFileOptions::default().large_file(true), &npy(1, "'|i1'", "False", "()", &[255]));
    assert_eq!(read(Format::Npz, &zip64)?.into_arrays()?["w"].item::<i8>()?, -1);
    // As wootz writes a large array.
    let mut streamed = ZipWriter::new_stream(Vec::new());
    streamed.start_file("w.npy", SimpleFileOptions::default().large_file(true)).unwrap();
    streamed.write_all(&npy(1, "'|i1'", "False", "()", &[7])).unwrap();
    let streamed = streamed.finish().unwrap().into_inner();
    assert_eq!(read(Format::Npz, &streamed)?.into_arrays()?["w"].item::<i8>()?, 7);
    Ok(())
}

#[test]
fn other_spellings_of_safetensors_load() -> Result<()> {
    let (late, early) = (tensor("a", "U16", "1", "1,3"), tensor("b", "F8_E4M3", "", "0,1"));
    let bytes = safetensors(&format!(r#"{{"__metadata__":null,{late},{early}}}"#), &[7, 1, 2]);
    let arrays = read(Format::Safetensors, &bytes)?.into_arrays()?;
    assert_eq!((arrays["a"].to_vec::<u16>()?, arrays["b"].to_vec::<u8>()?), (vec![513], vec![7]));
    Ok(())
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused_and_a_changed_byte_never_panics() {
    let array = counting(&[2, 3], DType::F32);
    let named = NAMED.map(|format| (format, written(format, Arrays::from([("w".into(), array.clone())]))));
    for (format, bytes) in named.into_iter().chain([(Format::Npy, written(Format::Npy, array.clone()))]) {
        for place in 0..bytes.len() {
            assert_refused(read(format, &bytes[..place]), "truncated");
            for flip in [0x01, 0x80, 0xff] {
                let mut changed = bytes.clone();
                changed[place] ^= flip;
                let outcome = read(format, &changed);
                assert!(matches!(outcome, Ok(_) | Err(Error::File { .. })), "{outcome:?}");
            }
        }
    }
}

#[test]
fn bad_npy_headers_are_refused() {
    let nested = format!("{}{}", "(".repeat(4000), ")".repeat(4000));
    for (descr, shape, cause) in [
        ("'|O'", "(1,)", r#"dtype "|O""#),
        ("'<U3'", "(1,)", r#"dtype "<U3""#),
        ("'<c16'", "(1,)", r#"dtype "<c16""#),
        ("[('x', '<f4')]", "(1,)", "structured"),
        ("'<f4'", "(-3, -4)", "shape [-3,-4]"),
        ("'<f4'", "(1000000, 1000000)", "needs 4000000000000 bytes"),
        ("'<f4'", "(4294967296, 4294967296)", "too large"),
        ("'<f4'", &nested, "nested"),
        ("'<f4'", &format!("({}1,)", "1+".repeat(4000)), "not a Python dict"),
        ("'<f4'", &" ".repeat(20_000), "the limit is 10000"),
        ("'<f4", "(1,)", "not a Python dict"),
    ] {
        assert_refused(read(Format::Npy, &npy(2, descr, "False", shape, &[0; 48])), cause);
    }
    assert_refused(read(Format::Npy, &npy(4, "'<f4'", "False", "()", &[0; 4])), "version 4.0");
    assert_refused(read(Format::Npy, b"1.0, 2.0, 3.0\n"), "not an npy file");
}

#[test]
fn bad_safetensors_headers_are_refused() {
    for (tensors, cause) in [
        (tensor("w", "F32", "900,900", "0,48"), "shape"),
        (tensor("w", "F32", "-3,-4", "0,48"), "`-3`"),
        (tensor("w", "F32", "3,4", "48,0"), "offset"),
        (tensor("w", "F32", "3,2", "0,24"), "24 bytes follow"),
        (tensor("w", "F33", "3,4", "0,48"), "F33"),
        (tensor("w", "F4", "96", "0,48"), "array \"w\": dtype F4"),
        (tensor("w", "U8", "1000000,1000000", "0,1000000000000"), "truncated"),
        (tensor("v", "U8", "32", "0,32") + "," + &tensor("w", "U8", "32", "16,48"), "offset"),
        (tensor("v", "U8", "48", "0,48") + "," + &tensor("w", "U8", "0,9999999999", "48,48"), "too large"),
    ] {
        assert_refused(read(Format::Safetensors, &safetensors(&format!("{{{tensors}}}"), &[0; 48])), cause);
    }
    assert_refused(read(Format::Safetensors, &(1u64 << 62).to_le_bytes()), "the limit is");
}

#[test]
fn text_in_place_of_weights_is_named_as_such() {
    for text in ["version https://git-lfs.github.com/spec/v1\n", "<html>\r\n<title>404</title>"] {
        assert_refused(read(Format::Safetensors, text.as_bytes()), "holds text");
    }
}

#[test]
fn bad_archives_are_refused() {
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let member = npy(1, "'|u1'", "False", "(4,)", b"data");
    let find = |bytes: &[u8], text: &[u8]| bytes.windows(4).position(|window| window == text).unwrap();

    let mut changed = npz(stored, &member);
    let data = find(&changed, b"data");
    changed[data] = 0;
    assert_refused(read(Format::Npz, &changed), "checksum");

    let mut boastful = npz(SimpleFileOptions::default(), &npy(1, "'|u1'", "False", "(2000000000,)", &[]));
    let size_in_directory = find(&boastful, b"PK\x01\x02") + 24;
    for size in [22, size_in_directory] {
        boastful[size..][..4].copy_from_slice(&(1u32 << 31).to_le_bytes());
    }
    assert_refused(read(Format::Npz, &boastful), "claims a size of 2147483648 bytes");

    assert_refused(read(Format::Npz, &npz(stored, b"a pickle, perhaps")), "array \"w\": not an npy file");
}

#[test]
fn paths_choose_the_format_and_are_read_at_once() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, array) = (folder.path().join("a.b.NPY"), counting(&[9], DType::I32));
    io::save(&path, array.clone())?;
    let loaded = io::load(&path)?.into_array()?;
    fs::write(&path, [0; 200]).unwrap();
    assert_eq!(facts(&loaded), facts(&array));

    assert_refused(io::load(folder.path().join("a.txt")), "unknown format");
    assert!(io::load(folder.path().join("absent.npz")).unwrap_err().to_string().contains("absent.npz"));
    Ok(())
}

#[test]
fn a_failed_save_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let (path, array) = (folder.path().join("old"), counting(&[9], DType::I32));
    fs::write(&path, "precious").unwrap();
    let named = |name: &str| Arrays::from([("a".into(), array.clone()), (name.into(), array.clone())]);
    for (format, contents, cause) in [
        (Format::Npy, named("b").into(), "one array"),
        (Format::Npz, array.clone().into(), "named arrays"),
        (Format::Npz, named(&"z".repeat(70_000)).into(), "cannot be a name"),
        (Format::Npz, Contents::Named(named("b"), Metadata::from([("k".into(), "v".into())])), "metadata"),
        (Format::Safetensors, named("__metadata__").into(), "reserves"),
    ] {
        assert_refused(io::save_as(&path, format, contents), cause);
        assert_eq!(fs::read(&path).unwrap(), b"precious");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
    assert_refused(io::write(&mut [0; 100][..], Format::Npy, "small", array), "write");
}

#[cfg(unix)]
#[test]
fn saving_follows_links_and_keeps_permissions() -> Result<(), Box<dyn std::error::Error>> {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir()?;
    let [link, target, ordinary] =
        ["link.npy", "target.npy", "ordinary"].map(|name| folder.path().join(name));
    symlink("target.npy", &link)?;
    fs::write(&ordinary, "")?;
    io::save(&link, counting(&[1], DType::U8))?;
    assert_eq!(fs::metadata(&target)?.permissions(), fs::metadata(&ordinary)?.permissions());

    fs::set_permissions(&target, fs::Permissions::from_mode(0o640))?;
    io::save(&link, counting(&[2], DType::U8))?;
    assert!(link.is_symlink());
    assert_eq!(fs::metadata(&target)?.permissions().mode() & 0o777, 0o640);
    assert_eq!(io::load(&target)?.into_array()?.shape(), [2]);
    Ok(())
}
