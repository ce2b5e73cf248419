//! Seals and opens TLS records in place (RFC 8446, section 5, and RFC 5246, section 6.2).

use ring::aead::{self, Aad, LessSafeKey, NONCE_LEN, UnboundKey};
use rustls::crypto::cipher::{Iv, Nonce, make_tls12_aad};
use rustls::{ConnectionTrafficSecrets, ContentType, Error, ProtocolVersion};

/// A record's type, its version, and the length of the rest.
pub(super) const HEADER: usize = 5;
pub(super) const MAX_PLAINTEXT: usize = 16 << 10;
/// The longest record that either version allows, with its header.
pub(super) const MAX_RECORD: usize = HEADER + MAX_PLAINTEXT + 2048;
/// The most that [`Keys::seal`] adds to a plaintext.
pub(super) const MAX_OVERHEAD: usize = HEADER + EXPLICIT_NONCE + TAG;

const TAG: usize = 16;
/// With AES-GCM in TLS 1.2, each record carries this much of its nonce.
const EXPLICIT_NONCE: usize = 8;
/// Records of both versions say TLS 1.2.
const LEGACY_VERSION: [u8; 2] = [3, 3];

/// The length of the record at the start of `bytes`, once its header is there.
pub(super) fn length_of(bytes: &[u8]) -> Option<usize> {
    let [.., high, low] = *bytes.first_chunk::<HEADER>()?;
    Some(HEADER + usize::from(u16::from_be_bytes([high, low])))
}

/// What protects the records of one direction.
pub(super) struct Keys {
    key: LessSafeKey,
    iv: Iv,
    /// The number of the next record. It makes each nonce unique.
    pub(super) sequence: u64,
    is_tls13: bool,
    /// How many bytes of the nonce follow each header.
    explicit: usize,
}

impl Keys {
    pub(super) fn new(
        (sequence, secrets): (u64, ConnectionTrafficSecrets),
        version: ProtocolVersion,
    ) -> Result<Self, Error> {
        let unsupported = || Error::General("the cipher is not supported".into());
        let (algorithm, key, iv, explicit) = match secrets {
            ConnectionTrafficSecrets::Aes128Gcm { key, iv } => {
                (&aead::AES_128_GCM, key, iv, EXPLICIT_NONCE)
            }
            ConnectionTrafficSecrets::Aes256Gcm { key, iv } => {
                (&aead::AES_256_GCM, key, iv, EXPLICIT_NONCE)
            }
            ConnectionTrafficSecrets::Chacha20Poly1305 { key, iv } => {
                (&aead::CHACHA20_POLY1305, key, iv, 0)
            }
            _ => return Err(unsupported()),
        };
        let key = UnboundKey::new(algorithm, key.as_ref()).map_err(|_| unsupported())?;
        let is_tls13 = version == ProtocolVersion::TLSv1_3;
        Ok(Self {
            key: LessSafeKey::new(key),
            iv,
            sequence,
            is_tls13,
            explicit: if is_tls13 { 0 } else { explicit },
        })
    }

    /// Appends one record to `out`. `write` appends its plaintext, of at most [`MAX_PLAINTEXT`].
    pub(super) fn seal(
        &mut self,
        kind: ContentType,
        out: &mut Vec<u8>,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> Result<(), Error> {
        let sequence = self.sequence;
        self.sequence += 1;
        let Nonce(nonce) = Nonce::new(&self.iv, sequence);

        let start = out.len();
        out.extend([0; HEADER]);
        out.extend(&nonce[NONCE_LEN - self.explicit..]);
        let text_start = out.len();
        write(out);

        // TLS 1.3 encrypts the true type.
        let mut outer_kind = kind;
        if self.is_tls13 {
            out.push(kind.into());
            outer_kind = ContentType::ApplicationData;
        }
        let [high, low] = ((out.len() + TAG - start - HEADER) as u16).to_be_bytes();
        let [major, minor] = LEGACY_VERSION;
        let header = [outer_kind.into(), major, minor, high, low];
        out[start..start + HEADER].copy_from_slice(&header);

        let text = &mut out[text_start..];
        let tls12_aad = make_tls12_aad(sequence, kind, ProtocolVersion::TLSv1_2, text.len());
        let aad: &[u8] = if self.is_tls13 { &header } else { &tls12_aad };
        let nonce = aead::Nonce::assume_unique_for_key(nonce);
        let Ok(tag) = self
            .key
            .seal_in_place_separate_tag(nonce, Aad::from(aad), text)
        else {
            out.truncate(start);
            return Err(Error::EncryptError);
        };
        out.extend_from_slice(tag.as_ref());
        Ok(())
    }

    /// Opens the record that fills `buffer` from `start` on. Its plaintext goes to the front of
    /// `buffer`, so that those of several records join with no copy.
    pub(super) fn open<'a>(
        &mut self,
        buffer: &'a mut [u8],
        start: usize,
    ) -> Result<(ContentType, &'a [u8]), Error> {
        let text_start = start + HEADER + self.explicit;
        let Some(length) = buffer.len().checked_sub(text_start + TAG) else {
            return Err(Error::DecryptError);
        };
        let mut header = [0; HEADER];
        header.copy_from_slice(&buffer[start..start + HEADER]);
        let outer_kind = ContentType::from(header[0]);

        let Nonce(mut nonce) = Nonce::new(&self.iv, self.sequence);
        nonce[NONCE_LEN - self.explicit..].copy_from_slice(&buffer[start + HEADER..text_start]);
        let nonce = aead::Nonce::assume_unique_for_key(nonce);
        let version = u16::from_be_bytes([header[1], header[2]]).into();
        let tls12_aad = make_tls12_aad(self.sequence, outer_kind, version, length);
        let aad: &[u8] = if self.is_tls13 { &header } else { &tls12_aad };
        let text = self
            .key
            .open_within(nonce, Aad::from(aad), buffer, text_start..)
            .map_err(|_| Error::DecryptError)?;
        self.sequence += 1;

        let (kind, plaintext) = if self.is_tls13 {
            // The type is the last byte before the padding.
            let end = text.iter().rposition(|&byte| byte != 0);
            let end = end.ok_or(Error::DecryptError)?;
            (text[end].into(), &text[..end])
        } else {
            (outer_kind, &*text)
        };
        if plaintext.len() > MAX_PLAINTEXT {
            return Err(Error::PeerSentOversizedRecord);
        }
        Ok((kind, plaintext))
    }
}
