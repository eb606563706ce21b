//! `ptxfarm drain` and `ptxfarm resume`.

use anyhow::Result;

use crate::farm::Address;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    address: Address,
    /// The node's name, as `status` shows it
    node: String,
}

pub fn set_draining(args: &Args, draining: bool) -> Result<()> {
    args.address.ask(async |farm| farm.set_draining(&args.node, draining).await)?;
    let state = if draining { "finishes its jobs and gets no more" } else { "takes jobs again" };
    eprintln!("{} {state}.", args.node);
    Ok(())
}
