//! The few elements of a credit transfer that matter here, by their paths.

/// Strict fields decide what is paid, and must not be given twice. The others are only passed on.
macro_rules! fields {
    (strict { $($strict:ident: $($strict_path:literal)|+,)* } lenient { $($lenient:ident: $($lenient_path:literal)|+,)* }) => {
        /// Of one payment, one group of payments or the whole message. What is absent is empty.
        #[derive(Default)]
        pub(super) struct Fields {
            $(pub $strict: String,)*
            $(pub $lenient: String,)*
        }

        impl Fields {
            /// Returns whether the element is a strict one.
            pub fn set(&mut self, path: &str, text: &str) -> Result<bool, String> {
                let (field, is_strict) = match path {
                    _ if text.is_empty() => return Ok(false),
                    $($($strict_path)|+ => (&mut self.$strict, true),)*
                    $($($lenient_path)|+ => (&mut self.$lenient, false),)*
                    _ => return Ok(false),
                };
                if !field.is_empty() {
                    if is_strict {
                        return Err(format!("{path} is given twice"));
                    }
                    field.push('\n');
                }
                field.push_str(text);
                Ok(is_strict)
            }
        }
    };
}

fields! {
    strict {
        id: "MsgId" | "PmtInfId",
        count: "NbOfTxs",
        control_sum: "CtrlSum",
        total: "TtlIntrBkSttlmAmt",
        method: "PmtMtd",
        date: "ReqdExctnDt" | "ReqdExctnDt/Dt" | "ReqdExctnDt/DtTm" | "IntrBkSttlmDt",
        instruction_id: "PmtId/InstrId",
        end_to_end_id: "PmtId/EndToEndId",
        transaction_id: "PmtId/TxId",
        uetr: "PmtId/UETR",
        amount: "Amt/InstdAmt" | "IntrBkSttlmAmt",
        currency: "Amt/InstdAmt/Ccy" | "IntrBkSttlmAmt/Ccy",
        equivalent: "Amt/EqvtAmt/Amt",
        debtor_account: "DbtrAcct/Id/IBAN" | "DbtrAcct/Id/Othr/Id",
        debtor_bic: "Dbtr/FinInstnId/BICFI" | "Dbtr/FinInstnId/BIC",
        debtor_agent: "DbtrAgt/FinInstnId/BICFI" | "DbtrAgt/FinInstnId/BIC",
        instructing_agent: "InstgAgt/FinInstnId/BICFI" | "InstgAgt/FinInstnId/BIC",
        creditor_iban: "CdtrAcct/Id/IBAN",
        creditor_account: "CdtrAcct/Id/Othr/Id",
        creditor_proxy: "CdtrAcct/Prxy/Id",
        creditor_bic: "Cdtr/FinInstnId/BICFI" | "Cdtr/FinInstnId/BIC",
        creditor_agent: "CdtrAgt/FinInstnId/BICFI" | "CdtrAgt/FinInstnId/BIC",
    }
    lenient {
        debtor: "Dbtr/Nm" | "Dbtr/FinInstnId/Nm",
        creditor: "Cdtr/Nm" | "Cdtr/FinInstnId/Nm",
        text: "RmtInf/Ustrd" | "RmtInf/Strd/CdtrRefInf/Ref" | "RmtInf/Strd/RfrdDocInf/Nb" | "RmtInf/Strd/AddtlRmtInf"
            | "UndrlygCstmrCdtTrf/RmtInf/Ustrd",
    }
}

/// The first that is given.
pub(super) fn first<const N: usize>(texts: [&String; N]) -> &str {
    texts
        .into_iter()
        .find(|text| !text.is_empty())
        .map_or("", String::as_str)
}
