//! Executable memory, and the one call into it.

use std::sync::LazyLock;

use memmap2::{Mmap, MmapMut};

use crate::kernel::Group;

/// How many numbers the code touches in each region.
pub struct Footprint {
    pub values: usize,
    pub scratch: usize,
    pub inputs_per_step: usize,
    pub outputs_per_step: usize,
}

pub struct Executable {
    image: Mmap,
    entry: usize,
    footprint: Footprint,
}

type Entry = unsafe extern "sysv64" fn(*mut f64, *mut f64, *const f64, *mut f64, usize, usize);

/// The pages are never writable and executable at once.
fn map(image: &[u8]) -> std::io::Result<Mmap> {
    let mut pages = MmapMut::map_anon(image.len())?;
    pages.copy_from_slice(image);
    pages.make_exec()
}

/// Hardened systems forbid a process to make executable memory.
pub fn is_permitted() -> bool {
    static PERMITTED: LazyLock<bool> = LazyLock::new(|| map(&[0]).is_ok());
    *PERMITTED
}

impl Executable {
    pub fn new(image: &[u8], entry: usize, footprint: Footprint) -> Self {
        Self { image: map(image).expect("out of executable memory"), entry, footprint }
    }

    pub fn call(&self, group: Group) {
        let Footprint { values, scratch, inputs_per_step, outputs_per_step } = self.footprint;
        let Group { steps, output_stride, .. } = group;
        assert!(steps > 0 && group.values.len() == values && group.inputs.len() == steps * inputs_per_step);
        assert!(group.outputs.len() >= (steps - 1) * output_stride + outputs_per_step);
        let scratch = group.scratch.first(scratch);
        // SAFETY: the image is the emitter's, for a back end that `Kernel::new` found this processor to
        // have, and it lives as long as `self`. Its code follows the System V convention, writes only
        // registers that the caller saves, and addresses only the footprint checked above. The regions
        // start on whole vectors of `Aligned` buffers, as its aligned moves require.
        unsafe {
            let entry = std::mem::transmute::<*const u8, Entry>(self.image.as_ptr().add(self.entry));
            entry(
                group.values.as_mut_ptr(),
                scratch.as_mut_ptr(),
                group.inputs.as_ptr(),
                group.outputs.as_mut_ptr(),
                output_stride * size_of::<f64>(),
                steps,
            );
        }
    }
}
