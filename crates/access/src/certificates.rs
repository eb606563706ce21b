//! A farm's own certificate authority, and its coordinator's certificate.

use ptxfarm_model::Secret;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

/// PEM texts. The authority's key is thrown away, so it can vouch for nothing else.
pub struct Certificates {
    /// What clients and workers trust.
    pub authority: String,
    /// What the coordinator shows.
    pub certificate: String,
    /// The key to that.
    pub key: Secret,
}

impl Certificates {
    /// New certificates for a coordinator that goes by these host names and addresses.
    pub fn new(hosts: &[String]) -> Result<Self, rcgen::Error> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "ptxfarm authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut coordinator = CertificateParams::new(hosts)?;
        coordinator.distinguished_name.push(DnType::CommonName, "ptxfarm coordinator");
        coordinator.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        coordinator.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = coordinator.signed_by(&key, &authority)?.pem();
        Ok(Self { authority: authority.pem(), certificate, key: key.serialize_pem().into() })
    }
}
