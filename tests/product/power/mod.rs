//! Power cuts, simulated under the disk seam.
